// The convolution of the embedders: an implicit GEMM with bias, residual and ReLU fused, FP16 with FP32 sums.
//
//   input     [clips][frames][BANDS][CHANNELS]
//   weights   [outputs / 32][CHANNELS / 32][tap by (time, band)][2][2] fragments. A shortcut adds two taps: its weight,
//             and what rounding to FP16 took from that
//   finish    [2][outputs]   the bias, then the floor, which is 0 for a ReLU. With a shortcut the floor is always 0,
//             and the shortcut's bias has its place
//   output    [clips][frames / TIME_STRIDE][BANDS / BAND_STRIDE][pitch]   max(sum + bias + residual, floor)
//   residual  like `output`, or null; it may be `output` itself
//   shortcut  like `output`: a block's strided 1x1 convolution, which reads what the centre tap reads
//
// Grid (any, outputs / 32). The weights stay put: a warp holds all taps of 32 inputs x 32 outputs in registers, loaded
// while the kernel before still runs, and the block walks over tiles of pixels. With more than 32 inputs, a warp takes
// each slice of 32 and their sums meet in shared memory, so that even one clip's deepest layers fill the card.
//
// Pixels are numbered along bands and then frames. A tile is a run of output pixels, so all it reads is one run of
// input pixels, its patch. Taps beyond the first or last band are pointed at zeros.
#pragma once
#include "fragments.cuh"

struct ConvArguments {
    const Half* input;
    const uint4* weights;
    const float* finish;
    const Half* residual;
    Half *output, *shortcut;
    int clips, frames, pitch;
};

template <int CHANNELS, int BANDS, int TIME_TAPS, int BAND_TAPS, int TIME_STRIDE, int BAND_STRIDE, bool SHORTCUT>
struct Conv {
    static constexpr int TAPS = TIME_TAPS * BAND_TAPS, ALL_TAPS = TAPS + 2 * SHORTCUT, OUT_BANDS = BANDS / BAND_STRIDE;
    static constexpr int SLICES = CHANNELS / 32, WARPS = SLICES < 4 ? 4 : SLICES, THREADS = 32 * WARPS;
    // A warp takes one group of 16 pixels, or two where registers and shared memory allow.
    static constexpr int GROUPS = TIME_STRIDE * BAND_STRIDE == 1 && SLICES <= 4 ? 2 : 1;
    static constexpr int PIXELS = 16 * GROUPS * WARPS / SLICES;
    // A lane's results come in runs of eight channels: two to a group, and two more for a shortcut.
    static constexpr int RUNS = 2 * GROUPS * (1 + SHORTCUT), OWN_RUNS = (RUNS + SLICES - 1) / SLICES;
    static constexpr int REACH = TIME_TAPS / 2 * BANDS + BAND_TAPS / 2;
    static constexpr int PATCH = (PIXELS - 1) * BAND_STRIDE + 1 + 2 * REACH +
                                 (PIXELS + OUT_BANDS - 2) / OUT_BANDS * (TIME_STRIDE - 1) * BANDS;
    static constexpr int VECTORS = CHANNELS / 8;

    struct Shared {
        uint4 patch[PATCH][VECTORS + 1];  // padded, so that neighbouring pixels lie in different banks
        uint4 zeros[3];
        float finish[2][32];
        float4 partial[SLICES > 1 ? WARPS * RUNS * 2 : 1][32];
    };

    // Returns the input pixel under an output pixel's centre tap.
    static __device__ __forceinline__ int centre(unsigned pixel) {
        return pixel / OUT_BANDS * TIME_STRIDE * BANDS + pixel % OUT_BANDS * BAND_STRIDE;
    }

    static __device__ __forceinline__ void fetch_patch(Shared& shared, const ConvArguments& a, int clip, int first) {
        const int size = a.frames * BANDS * VECTORS, start = (centre(first) - REACH) * VECTORS + threadIdx.x;
        const uint4* source = (const uint4*)a.input + (clip * size + start);
        uint4* target = &shared.patch[threadIdx.x / VECTORS][threadIdx.x % VECTORS];
#pragma unroll
        for (int i = 0; i < PATCH * VECTORS; i += THREADS)
            if (i + THREADS <= PATCH * VECTORS || i + threadIdx.x < PATCH * VECTORS)
                copy_async(target + i / VECTORS * (VECTORS + 1), source + i, unsigned(start + i) < size);
        commit_copies();
    }

    // Computes this warp's slice of the sums of its pixels, which start at `own` in the tile that starts at `first`.
    static __device__ __forceinline__ void multiply(Sums<32> (&sums)[RUNS / 2], const Shared& shared,
                                                    const uint4 (&weights)[ALL_TAPS][2][2], int first, int own) {
        const int lane = threadIdx.x % 32, slice = threadIdx.x / 32 % SLICES;
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
#pragma unroll
            for (int group = 0; group < GROUPS; ++group) {
                const unsigned pixel = own + 16 * group + lane % 16;
                const unsigned band = pixel % OUT_BANDS * BAND_STRIDE + tap % BAND_TAPS - BAND_TAPS / 2;
                const int place = centre(pixel) - centre(first) + tap / BAND_TAPS * BANDS + tap % BAND_TAPS;
                const uint4* row = band < BANDS ? &shared.patch[place][4 * slice + lane / 16] : shared.zeros;
#pragma unroll
                for (int step = 0; step < 2; ++step) {
                    unsigned rows[4];
                    load_matrices(rows, row + 2 * step);
                    sums[group].add(rows, weights[tap][step]);
                    if constexpr (SHORTCUT) {
                        if (tap != TAPS / 2) continue;
                        sums[GROUPS + group].add(rows, weights[TAPS][step]);
                        sums[GROUPS + group].add(rows, weights[TAPS + 1][step]);
                    }
                }
            }
        }
    }

    static __device__ __forceinline__ void share(Shared& shared, const Sums<32> (&sums)[RUNS / 2]) {
#pragma unroll
        for (int i = 0; i < 2 * RUNS; ++i) {
            const Sums<32>& from = sums[i / 4];
            const int half = i / 2 % 2, c = i % 2 * 4;
            shared.partial[threadIdx.x / 32 * 2 * RUNS + i][threadIdx.x % 32] =
                make_float4(from.at(half, c), from.at(half, c + 1), from.at(half, c + 2), from.at(half, c + 3));
        }
    }

    // Adds one run of the sums, over all slices, to `y`.
    static __device__ __forceinline__ void collect(float (&y)[8], const Shared& shared,
                                                   const Sums<32> (&sums)[RUNS / 2], int run) {
        if constexpr (SLICES == 1) {
#pragma unroll
            for (int c = 0; c < 8; ++c) y[c] += sums[run / 2].at(run % 2, c);
        } else {
#pragma unroll
            for (int i = 0; i < 2 * SLICES; ++i) {
                const int warp = threadIdx.x / 32 / SLICES * SLICES + i / 2, c = i % 2 * 4;
                const float4 part = shared.partial[(warp * RUNS + run) * 2 + i % 2][threadIdx.x % 32];
                y[c] += part.x, y[c + 1] += part.y, y[c + 2] += part.z, y[c + 3] += part.w;
            }
        }
    }

    static __device__ __forceinline__ void run(const ConvArguments& a) {
        static_assert(THREADS % VECTORS == 0 && BANDS % BAND_STRIDE == 0);
        __shared__ Shared shared;
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, slice = warp % SLICES;
        const int channel = 32 * blockIdx.y + 8 * (lane % 4);
        const unsigned pixels = (a.frames + TIME_STRIDE - 1) / TIME_STRIDE * OUT_BANDS;
        const unsigned tiles = (pixels + PIXELS - 1) / PIXELS;
        let_next_kernel_start();

        uint4 weights[ALL_TAPS][2][2];
        const uint4* own_weights = a.weights + (blockIdx.y * SLICES + slice) * ALL_TAPS * 4 * 32 + lane;
#pragma unroll
        for (int i = 0; i < ALL_TAPS * 4; ++i) weights[i / 4][i / 2 % 2][i % 2] = own_weights[32 * i];
        if (warp < 2) shared.finish[warp][lane] = a.finish[warp * 32 * gridDim.y + 32 * blockIdx.y + lane];
        if (threadIdx.x < 3) shared.zeros[threadIdx.x] = make_uint4(0, 0, 0, 0);
        unsigned clip = blockIdx.x / tiles, first = blockIdx.x % tiles * PIXELS;
        wait_for_previous_kernel();

        if (clip < a.clips) fetch_patch(shared, a, clip, first);
        for (unsigned next = blockIdx.x + gridDim.x; clip < a.clips; next += gridDim.x) {
            // The slices take turns to finish the runs. `place` is where a run goes, or -1.
            const int own = first + warp / SLICES * 16 * GROUPS;
            int place[OWN_RUNS];
            uint4 residual[OWN_RUNS] = {};
#pragma unroll
            for (int i = 0; i < OWN_RUNS; ++i) {
                const int run = i * SLICES + slice, pixel = own + run % (2 * GROUPS) * 8 + lane / 4;
                place[i] = run < RUNS && pixel < pixels ? int(clip * pixels + pixel) * a.pitch + channel : -1;
                if (!SHORTCUT && a.residual && place[i] >= 0) residual[i] = *(const uint4*)(a.residual + place[i]);
            }
            wait_copies<0>();
            __syncthreads();
            Sums<32> sums[RUNS / 2];
            multiply(sums, shared, weights, first, own);
            if constexpr (SLICES > 1) share(shared, sums);
            __syncthreads();

            clip = next / tiles, first = next % tiles * PIXELS;
            if (clip < a.clips) fetch_patch(shared, a, clip, first);
#pragma unroll
            for (int i = 0; i < OWN_RUNS; ++i) {
                if (place[i] < 0) continue;
                const int run = i * SLICES + slice;
                const bool side = SHORTCUT && run >= 2 * GROUPS;
                const unsigned pairs[4] = {residual[i].x, residual[i].y, residual[i].z, residual[i].w};
                float y[8], floor[8];
                load_floats(y, &shared.finish[side][channel % 32]);
                load_floats(floor, &shared.finish[1][channel % 32]);
                collect(y, shared, sums, run);
#pragma unroll
                for (int c = 0; c < 8; ++c) {
                    const float2 pair = unpack(pairs[c / 2]);
                    if (!side) y[c] = fmaxf(y[c] + (c % 2 ? pair.y : pair.x), SHORTCUT ? 0 : floor[c]);
                }
                *(uint4*)((side ? a.shortcut : a.output) + place[i]) = pack_run(y);
            }
        }
    }
};

// Defines conv_CHANNELS_BANDS_TIMESTRIDE_BANDSTRIDE_SHORTCUT.
#define CONV(channels, bands, time_taps, band_taps, time_stride, band_stride, with_shortcut)                          \
    extern "C" __global__ void __launch_bounds__(channels < 128 ? 128 : channels)                                     \
        conv_##channels##_##bands##_##time_stride##_##band_stride##_##with_shortcut(                                  \
            const Half* input, const uint4* weights, const float* finish, const Half* residual, Half* output,         \
            Half* shortcut, int clips, int frames, int pitch) {                                                       \
        Conv<channels, bands, time_taps, band_taps, time_stride, band_stride, with_shortcut>::run(                    \
            {input, weights, finish, residual, output, shortcut, clips, frames, pitch});                              \
    }
