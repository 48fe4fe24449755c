// Instance norm without a pass of its own. The kernel that makes an activation leaves the sums of each part of its
// frames in moments[windows][parts][channels], and the kernel that reads it adds them up, in a fixed order, and
// normalises as it loads. The parts are the same whatever the grid, so the sums do not depend on the batch.
#pragma once
#include "segmentation.cuh"
#include "warp_weights.cuh"

// The producer's side, for the 8 * TILES channels of one warp and one part of window blockIdx.y.
template <int TILES>
struct Moments {
    float2 sums[TILES][2] = {};  // of values, and of their squares

    // Stores and counts a lane's two channels of one frame. `frame` points at the warp's first channel.
    __device__ __forceinline__ void store(Half* frame, int tile, float first, float second) {
        *(unsigned*)&frame[8 * tile + lane_column()] = pack(first, second);
        sums[tile][0].x += first;
        sums[tile][0].y = fmaf(first, first, sums[tile][0].y);
        sums[tile][1].x += second;
        sums[tile][1].y = fmaf(second, second, sums[tile][1].y);
    }

    template <int CHANNELS>
    __device__ __forceinline__ void publish(float2* moments, int part, int parts) {
        moments += (blockIdx.y * parts + part) * CHANNELS + threadIdx.x / 32 * 8 * TILES + lane_column();
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            float2 sum = sums[i / 2][i % 2];
#pragma unroll
            for (int distance = 4; distance < 32; distance *= 2) {
                sum.x += __shfl_xor_sync(ALL_LANES, sum.x, distance);
                sum.y += __shfl_xor_sync(ALL_LANES, sum.y, distance);
            }
            if (lane_row() == 0) moments[i / 2 * 8 + i % 2] = sum;
        }
    }
};

// The consumer's side, in shared memory: leaky(x * scale + shift) - rest, for window blockIdx.y.
template <int CHANNELS>
struct alignas(16) Norm {
    float scale[CHANNELS], shift[CHANNELS], rest[CHANNELS];

    // `affine` is [3][CHANNELS]: the norm's weight and bias, and `rest`. A barrier must follow.
    __device__ __forceinline__ void prepare(const float2* moments, int parts, int frames, const float* affine) {
        const int channel = threadIdx.x;
        if (channel >= CHANNELS) return;
        const float weight = affine[channel], bias = affine[CHANNELS + channel];
        rest[channel] = affine[2 * CHANNELS + channel];
        moments += blockIdx.y * parts * CHANNELS + channel;
        constexpr int AT_ONCE = 28;  // loads in flight: a window has up to 84 parts
        float sum = 0.f, squares = 0.f;
        for (int first = 0; first < parts; first += AT_ONCE) {
            float2 values[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                values[i] = first + i < parts ? moments[(first + i) * CHANNELS] : make_float2(0.f, 0.f);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                sum += values[i].x;
                squares += values[i].y;
            }
        }
        const float mean = sum / frames, variance = fmaxf(squares / frames - mean * mean, 0.f);
        scale[channel] = weight * rsqrtf(variance + NORM_EPSILON);
        shift[channel] = bias - mean * scale[channel];
    }

    // Normalises eight channels of one frame, from `channel` on.
    __device__ __forceinline__ uint4 apply(uint4 values, int channel) const {
        const auto pair = [&](unsigned packed, int c) {
            const float2 x = unpack(packed);
            return pack(leaky(fmaf(x.x, scale[c], shift[c])) - rest[c],
                        leaky(fmaf(x.y, scale[c + 1], shift[c + 1])) - rest[c + 1]);
        };
        return make_uint4(pair(values.x, channel), pair(values.y, channel + 2), pair(values.z, channel + 4),
                          pair(values.w, channel + 6));
    }
};
