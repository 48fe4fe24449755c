// The Sinc convolution, abs and max pool in one pass: the 15975 x 80 values before the pool never leave registers.
//   emphasised, anchors  from unfold.cu
//   filters   [80][256] as fragments. Tap 0 multiplies the anchor, the others the emphasised samples
//   offsets   [80] each filter's answer to silence
//   pooled    [windows][5325][80] less |offset|. The next norm removes any constant, and without this one quiet
//             audio keeps its precision in FP16
//   moments   see instance_norm.cuh; a part is TILE_FRAMES frames, and the grid is (any number, windows)
// The convolution is a product whose rows are overlapping runs of the samples, and each of two warps holds 40 filters.
// A product's sixteen rows are every fourth pooled frame, so that their loads meet in no bank, and the three
// candidates of a pool land in the same register one after the other.
#include "instance_norm.cuh"

constexpr int THREADS = 64;
constexpr int TILES = 5;
constexpr int TAPS = 256;
constexpr int SPACING = 4;
constexpr int TILE_FRAMES = 16 * SPACING;
constexpr int PARTS = (SINC_FRAMES + TILE_FRAMES - 1) / TILE_FRAMES;
constexpr int TILE_POSITIONS = POOL * TILE_FRAMES;
constexpr int ROUNDS = (SINC_STRIDE * TILE_POSITIONS + TAPS) / (8 * THREADS) + 1;  // of loading a tile

// A row must start on 16 bytes, and positions are 20 bytes apart. So the samples are kept four times, each copy
// moved by 4 bytes more.
struct alignas(16) Tile {
    Half copies[4][ROUNDS * 8 * THREADS];
    Half anchors[TILE_POSITIONS];

    // Loads the samples from position `first` on. Those past the window's end reach no frame that is stored.
    __device__ __forceinline__ void load(const Half* window, const Half* window_anchors, int first) {
        const auto eight = [](const Half* values, int from, int count) {
            return *(const uint4*)&values[min(from, count - 8)];
        };
        const int offset = 8 * threadIdx.x;
        uint4 low[ROUNDS], high[ROUNDS];
#pragma unroll
        for (int n = 0; n < ROUNDS; n++) {
            const int from = SINC_STRIDE * first + 8 * THREADS * n + offset;
            low[n] = eight(window, from, WINDOW_SAMPLES), high[n] = eight(window, from + 8, WINDOW_SAMPLES);
        }
        const uint4 plain = eight(window_anchors, first + offset, WINDOW_SAMPLES / SINC_STRIDE);
        if (offset < TILE_POSITIONS) *(uint4*)&anchors[offset] = plain;
#pragma unroll
        for (int n = 0; n < ROUNDS; n++) {
            const int i = 8 * THREADS * n + offset;
            const uint4 a = low[n], b = high[n];
            *(uint4*)&copies[0][i] = a;
            *(uint4*)&copies[1][i] = make_uint4(a.y, a.z, a.w, b.x);
            *(uint4*)&copies[2][i] = make_uint4(a.z, a.w, b.x, b.y);
            *(uint4*)&copies[3][i] = make_uint4(a.w, b.x, b.y, b.z);
        }
    }

    // Reads taps `tap` to `tap + 15` of sixteen positions, from `first` on.
    __device__ __forceinline__ void read(unsigned (&rows)[4], int first, int tap) const {
        constexpr int APART = POOL * SPACING;
        load_rows(rows, &copies[first % 4][SINC_STRIDE * first / 8 * 8 + tap], SINC_STRIDE * APART);
        if (tap == 0 && lane_column() == 0) {
            rows[0] = rows[0] & 0xffff0000 | anchors[first + APART * lane_row()].bits;
            rows[1] = rows[1] & 0xffff0000 | anchors[first + APART * (lane_row() + 8)].bits;
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS) void sinc_pool(const Half* emphasised, const Half* anchors,
                                                                const uint2* filters, const float* offsets,
                                                                Half* pooled, float2* moments) {
    __shared__ Tile input;
    __shared__ __align__(16) float silence[SINC_CHANNELS];
    const int first_channel = threadIdx.x / 32 * 8 * TILES;
    const WarpWeights<TAPS, TILES> weights(filters, threadIdx.x / 32);
    for (int i = threadIdx.x; i < SINC_CHANNELS; i += THREADS) silence[i] = offsets[i];
    take_turn();

    emphasised += (size_t)blockIdx.y * WINDOW_SAMPLES;
    anchors += (size_t)blockIdx.y * WINDOW_SAMPLES / SINC_STRIDE;
    pooled += (size_t)blockIdx.y * SINC_FRAMES * SINC_CHANNELS + first_channel;
    for (int first = blockIdx.x * TILE_FRAMES; first < SINC_FRAMES; first += gridDim.x * TILE_FRAMES) {
        input.load(emphasised, anchors, POOL * first);
        __syncthreads();

        Moments<TILES> output;
#pragma unroll 1
        for (int phase = 0; phase < SPACING; phase++) {
            float peaks[TILES][4] = {};
#pragma unroll 1
            for (int candidate = 0; candidate < POOL; candidate++) {
                float sums[TILES][4];
                start_sums(sums, silence + first_channel);
#pragma unroll
                for (int tap = 0; tap < TAPS; tap += 16) {
                    unsigned rows[4];
                    input.read(rows, POOL * phase + candidate, tap);
                    weights.add_step(sums, rows, tap / 16);
                }
#pragma unroll
                for (int i = 0; i < 4 * TILES; i++)
                    peaks[i / 4][i % 4] = fmaxf(peaks[i / 4][i % 4], fabsf(sums[i / 4][i % 4]));
            }
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const int row = first + phase + SPACING * (lane_row() + 8 * half);
                if (row >= SINC_FRAMES) break;
#pragma unroll
                for (int tile = 0; tile < TILES; tile++) {
                    const float2 rest = *(const float2*)&silence[first_channel + 8 * tile + lane_column()];
                    output.store(pooled + row * SINC_CHANNELS, tile, peaks[tile][2 * half] - fabsf(rest.x),
                                 peaks[tile][2 * half + 1] - fabsf(rest.y));
                }
            }
        }
        output.publish<SINC_CHANNELS>(moments, first / TILE_FRAMES, PARTS);
        __syncthreads();
    }
}
