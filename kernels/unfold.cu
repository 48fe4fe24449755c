// Cuts windows out of rings, with zeros before a short one, and normalises each to zero mean and unit variance.
//   spans       [windows]
//   sums        [windows][PARTS] of samples and of their squares; FP64, since a DC offset would cancel in FP32
//   emphasised  [windows][160000] x[n] - emphasis * x[n - 1] of the normalised window x
//   anchors     [windows][16000] x[10 n]
// Rounding x itself to FP16 would bury the quiet high bands in noise from the loud low ones. Emphasis flattens the
// spectrum first, and the Sinc filters undo it exactly, starting from an anchor (see `packing.sinc`).
// Both kernels run on a grid of (PARTS, windows).
#include "ring.cuh"
#include "segmentation.cuh"

constexpr int THREADS = 256;
constexpr int PARTS = 32;
constexpr int PART_SAMPLES = WINDOW_SAMPLES / PARTS;
constexpr int ROUNDS = (PART_SAMPLES + THREADS - 1) / THREADS;

struct Span {
    Ring ring;
    long long start, end;
};

// Reads the samples of a window by their index.
struct Window {
    const float* samples;
    unsigned mask, origin;
    int first;

    __device__ explicit Window(const Span& span)
        : samples(span.ring.samples),
          mask(span.ring.mask),
          origin(span.end - WINDOW_SAMPLES),
          first(WINDOW_SAMPLES - (span.end - span.start)) {}

    __device__ float operator[](int index) const { return index >= first ? samples[origin + index & mask] : 0.f; }
};

__device__ __forceinline__ double2 sum_over_warp(double2 value) {
    for (int distance = 16; distance; distance /= 2) {
        value.x += __shfl_xor_sync(ALL_LANES, value.x, distance);
        value.y += __shfl_xor_sync(ALL_LANES, value.y, distance);
    }
    return value;
}

extern "C" __global__ __launch_bounds__(THREADS) void measure_windows(const Span* spans, double2* sums) {
    __shared__ double2 warp_sums[THREADS / 32];
    take_turn();
    const Window window(spans[blockIdx.y]);

    float values[ROUNDS];
#pragma unroll
    for (int n = 0; n < ROUNDS; n++) {
        const int i = n * THREADS + threadIdx.x;
        values[n] = i < PART_SAMPLES ? window[blockIdx.x * PART_SAMPLES + i] : 0.f;
    }
    double2 sum = make_double2(0, 0);
#pragma unroll
    for (int n = 0; n < ROUNDS; n++) {
        sum.x += values[n];
        sum.y += double(values[n]) * values[n];
    }
    sum = sum_over_warp(sum);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;

    sum = sum_over_warp(threadIdx.x < THREADS / 32 ? warp_sums[threadIdx.x] : make_double2(0, 0));
    if (threadIdx.x == 0) sums[blockIdx.y * PARTS + blockIdx.x] = sum;
}

extern "C" __global__ __launch_bounds__(THREADS) void unfold(const Span* spans, const double2* sums, float emphasis,
                                                             Half* emphasised, Half* anchors) {
    __shared__ float samples[1 + PART_SAMPLES];  // from the one before this part
    __shared__ float mean, scale;
    take_turn();
    const Window window(spans[blockIdx.y]);
    const int first = blockIdx.x * PART_SAMPLES;
#pragma unroll
    for (int n = 0; n < ROUNDS; n++) {
        const int i = n * THREADS + threadIdx.x;
        if (i <= PART_SAMPLES) samples[i] = window[first + i - 1];
    }
    if (threadIdx.x < PARTS) {
        const double2 sum = sum_over_warp(sums[blockIdx.y * PARTS + threadIdx.x]);
        const double average = sum.x * (1.0 / WINDOW_SAMPLES);
        const float variance = sum.y * (1.0 / WINDOW_SAMPLES) - average * average;
        if (threadIdx.x == 0) {
            mean = average;
            scale = rsqrtf(fmaxf(variance, 0.f) + NORM_EPSILON);
        }
    }
    __syncthreads();

    const auto x = [&](int i) { return (samples[1 + i] - mean) * scale; };
    const size_t origin = (size_t)blockIdx.y * WINDOW_SAMPLES + first;
    for (int i = 2 * threadIdx.x; i < PART_SAMPLES; i += 2 * THREADS)
        *(unsigned*)&emphasised[origin + i] = pack(x(i) - emphasis * x(i - 1), x(i + 1) - emphasis * x(i));
    for (int i = threadIdx.x; i < PART_SAMPLES / SINC_STRIDE; i += THREADS)
        anchors[origin / SINC_STRIDE + i] = to_half(x(SINC_STRIDE * i));
}
