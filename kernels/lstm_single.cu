// The recurrence of one LSTM layer for few windows, built for the latency of a step; lstm.cuh has the shapes.
// A warp owns eight units of one window, and four lanes compute each unit alike. One direction runs on SPREAD blocks,
// so the grid is (2 * SPREAD, windows). A step reads all states from one buffer and writes its own to the other.
#include "lstm.cuh"

#if __CUDA_ARCH__ >= 900
#include "cluster.cuh"

// Four blocks of a cluster, so that each tensor core serves one warp. A barrier between blocks would cost more than a
// step, so every warp posts its states to every block, and a block waits only for its own mail.
// This cannot hang: the hardware starts a cluster's blocks together, and a mailbox counts bytes, whatever they hold.
constexpr int SPREAD = 4;
#define CLUSTER __cluster_dims__(SPREAD)

struct Exchange {
    alignas(16) Half states[2][UNITS];
    Mailbox mailboxes[2];

    __device__ __forceinline__ void open() {
        if (threadIdx.x < 2) mailboxes[threadIdx.x].open();
        cluster_barrier();
    }

    __device__ __forceinline__ void send(int step, int unit, float value) {
        // Mail is quicker in fewer words. After the transpose every row of lanes has the warp's eight states, in pairs.
        const unsigned pair = transpose(pack(value, value));
        const int rank = lane_row() % SPREAD;
        const unsigned place = address_in_block(rank, &states[step % 2][unit / 8 * 8 + lane_column()]);
        if (lane_row() < SPREAD) post(place, address_in_block(rank, &mailboxes[step % 2]), pair);
        if (threadIdx.x == 0) mailboxes[step % 2].expect(sizeof states[0]);
    }

    __device__ __forceinline__ const Half* receive(int step) {
        mailboxes[step % 2].wait(step / 2 % 2);
        return states[step % 2];
    }

    // No block may leave while mail is on its way.
    __device__ __forceinline__ void close(int step) {
        receive(step);
        cluster_barrier();
    }
};
#else
// Older cards use one block, with a barrier in every step.
constexpr int SPREAD = 1;
#define CLUSTER

struct Exchange {
    alignas(16) Half states[2][UNITS];

    __device__ __forceinline__ void open() {}

    __device__ __forceinline__ void send(int step, int unit, float value) {
        if (threadIdx.x % 4 == 0) states[step % 2][unit] = to_half(value);
    }

    __device__ __forceinline__ const Half* receive(int step) {
        __syncthreads();
        return states[step % 2];
    }

    __device__ __forceinline__ void close(int) {}
};
#endif

constexpr int THREADS = 4 * UNITS / SPREAD;

// Steps are unrolled by four, after which buffers and parities repeat. In such a round each of a unit's lanes loads
// the gates and stores the state of one step.
constexpr int ROUND = 4;

extern "C" __global__ CLUSTER __launch_bounds__(THREADS) void recur_single(const uint2* gates, const uint4* recurrent,
                                                                           Half* states) {
    __shared__ Exchange exchange;
    const int direction = blockIdx.x / SPREAD, unit = (blockIdx.x % SPREAD * THREADS + threadIdx.x) / 4;
    const int turn = threadIdx.x % ROUND;
    const UnitWeights weights(recurrent, direction, unit);
    gates += blockIdx.y * FRAMES * 2 * UNITS + unit;
    states += blockIdx.y * FRAMES * 2 * UNITS + unit;
    exchange.open();
    exchange.send(0, unit, 0.f);
    take_turn();

    uint2 coming = gates[step_offset(turn, direction)];
    float cell = 0.f;
    for (int first = 0; first < FRAMES; first += ROUND) {
        const uint2 mine = coming;
        coming = gates[step_offset(first + ROUND + turn, direction)];
        float result = 0.f;
#pragma unroll
        for (int step = 0; step < ROUND; step++) {
            // Even columns of the product carry quarters 0 and 2 of the state, and odd ones quarters 1 and 3. That
            // halves the loads, and makes four short chains of products in place of two long ones.
            float even[2][4] = {}, odd[2][4] = {};
            const auto of_step = [&](unsigned pair) { return __shfl_sync(ALL_LANES, pair, step, ROUND); };
            start_gates(even, 0, of_step(mine.x), of_step(mine.y));
            const Half* state = exchange.receive(step) + threadIdx.x % 8 * 8;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter += 2) {
                const uint4 eight = *(const uint4*)&state[32 * quarter];
                weights.add_quarter(even, eight, quarter);
                weights.add_quarter(odd, eight, quarter + 1);
            }
            const float next = advance(cell, even[0][0] + odd[0][1], even[0][2] + odd[0][3], even[1][0] + odd[1][1],
                                       even[1][2] + odd[1][3]);
            exchange.send(step + 1, unit, next);
            if (step == turn) result = next;
        }
        if (first + turn < FRAMES) states[step_offset(first + turn, direction)] = to_half(result);
    }
    exchange.close(ROUND);
}
