// An embedder's last, dense layer.
//
//   statistics  [clips][inputs]     FP16; `inputs` is a multiple of 32
//   weights     [outputs][inputs]   FP16
//   embeddings  [clips][outputs]    in pinned host memory
//
// Grid (outputs / 8, clips / 16), with the inputs shared out among 32 warps. A sum does not depend on the order of
// its terms, so a lane hands `mma` eight neighbouring inputs of both operands and neither needs a special layout.
#include "hardware.cuh"

constexpr int WARPS = 32;

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    project(const uint4* statistics, const uint4* weights, const float* bias, float* embeddings, int clips,
            int inputs) {
    __shared__ float2 parts[WARPS][16][4];
    const int warp = threadIdx.x / 32, row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    const int first_clip = 16 * blockIdx.y, vectors = inputs / 8;
    const uint4* upper = statistics + min(first_clip + row, clips - 1) * vectors;
    const uint4* lower = statistics + min(first_clip + row + 8, clips - 1) * vectors;
    weights += (8 * blockIdx.x + row) * vectors;
    const int output = 8 * blockIdx.x + threadIdx.x % 8, clip = first_clip + threadIdx.x / 8;
    float total = bias[output];
    wait_for_previous_kernel();

    float sums[4] = {};
#pragma unroll 5
    for (int i = 4 * warp + quarter; i < vectors; i += 4 * WARPS) {
        const uint4 a = upper[i], b = lower[i], w = weights[i];
        const unsigned first[4] = {a.x, b.x, a.y, b.y}, second[4] = {a.z, b.z, a.w, b.w};
        mma(sums, first, w.x, w.y);
        mma(sums, second, w.z, w.w);
    }
    parts[warp][row][quarter] = make_float2(sums[0], sums[1]);
    parts[warp][row + 8][quarter] = make_float2(sums[2], sums[3]);
    __syncthreads();

    if (threadIdx.x >= 16 * 8 || clip >= clips) return;
#pragma unroll
    for (int part = 0; part < WARPS; ++part) total += ((const float*)parts[part])[threadIdx.x];
    embeddings[clip * 8 * gridDim.x + output] = total;
}
