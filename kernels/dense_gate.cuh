// The gate of a dense layer of CAM++: from `shared.y` [frames][128] to `shared.gate` [segments][32].
// A segment is 100 frames. Each is a row of `mma`, so a clip of any length takes the same instructions.
#pragma once
#include "dense_job.cuh"

// Adds this tile's part of (mean over the segment + mean over the clip) to `shared.context`; 32 channels to a warp.
// The sums are a product with ones and zeros: rows 0-7 pick a segment's frames, and rows 8-15 all frames.
__device__ __forceinline__ void add_context(Shared& shared, const Tile& tile, int warp) {
    const int lane = threadIdx.x % 32, segment = lane / 4;
    const int end = min(tile.first + TILE, tile.frames);
    const int segment_start = max(tile.first, SEGMENT * segment), segment_end = min(end, SEGMENT * (segment + 1));
    // Tiles and segments start on even frames, and rows past the clip's end are zero, so frames are picked in pairs.
    auto ones = [](int frame, int from, int to) { return frame >= from && frame < to ? pack(1, 1) : 0; };
    float sums[4][4] = {};
#pragma unroll
    for (int row = 0; row < ROWS; row += 16) {
        const int frame = tile.first - HALO + row + lane % 4 * 2;
        const unsigned picks[4] = {ones(frame, segment_start, segment_end), ones(frame, tile.first, end),
                                   ones(frame + 8, segment_start, segment_end), ones(frame + 8, tile.first, end)};
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            unsigned y[4];
            load_transposed(y, &shared.y[row + lane % 16][4 * warp + i + lane / 16]);
            mma(sums[i], picks, y[0], y[1]);
            mma(sums[i + 1], picks, y[2], y[3]);
        }
    }
    const float per_segment = __fdividef(1, min(max(tile.frames - SEGMENT * segment, 1), SEGMENT));
    const float per_clip = __fdividef(1, tile.frames);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        float2& context = *(float2*)&shared.context[segment][32 * warp + 8 * i + lane % 4 * 2];
        const float2 before = tile.first ? context : make_float2(0, 0);
        context = make_float2(before.x + sums[i][0] * per_segment + sums[i][2] * per_clip,
                              before.y + sums[i][1] * per_segment + sums[i][3] * per_clip);
    }
}

// Computes 16 outputs of one of the gate's two small layers, for every segment.
template <int INPUTS>
struct GateLayer {
    uint4 weights[INPUTS / 16];

    __device__ __forceinline__ GateLayer(const uint4* fragments, int group) {
        fragments += group * INPUTS / 16 * 32 + threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < INPUTS / 16; ++i) weights[i] = __ldg(fragments + 32 * i);
    }

    __device__ __forceinline__ float4 operator()(const float* segment, const float* bias) const {
        Sums<16> sums[2];  // two, to halve the chain of dependent instructions
#pragma unroll
        for (int i = 0; i < INPUTS / 16; ++i) {
            const float2* x = (const float2*)segment + 8 * i + threadIdx.x % 4;
            const unsigned rows[4] = {pack(x[0].x, x[0].y), 0, pack(x[4].x, x[4].y), 0};
            sums[i % 2].add(rows, &weights[i]);
        }
        auto y = [&](int c) { return sums[0].at(0, c) + sums[1].at(0, c) + bias[c]; };
        return make_float4(y(0), y(1), y(2), y(3));
    }
};

// shared.gate = sigmoid(excite(relu(squeeze(context)))) once the last tile is in the context. Four warps call it.
__device__ __forceinline__ void work_out_gate(Shared& shared, const Job& job, const Tile& tile, int warp) {
    const int segment = threadIdx.x % 32 / 4, channel = 16 * warp + threadIdx.x % 4 * 4;
    const GateLayer<WIDTH> squeeze(job.squeeze, warp);
    add_context(shared, tile, warp);
    if (tile.first + TILE < tile.frames) return;
    const GateLayer<SQUEEZED> excite(job.excite, warp % 2);
    sync_some<GATE_STEP, 128>();
    const float4 h = squeeze(shared.context[segment], shared.biases + WIDTH + channel);
    *(float4*)&shared.squeezed[segment][channel] =
        make_float4(fmaxf(h.x, 0), fmaxf(h.y, 0), fmaxf(h.z, 0), fmaxf(h.w, 0));
    sync_some<GATE_STEP, 128>();
    if (channel >= GROWTH) return;
    const float4 g = excite(shared.squeezed[segment], shared.biases + WIDTH + SQUEEZED + channel);
    auto sigmoid = [](float x) { return __fdividef(1, 1 + __expf(-x)); };
    *(float4*)&shared.gate[segment][channel] = make_float4(sigmoid(g.x), sigmoid(g.y), sigmoid(g.z), sigmoid(g.w));
}
