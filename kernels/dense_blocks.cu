// All of CAM++'s dense blocks in one launch: 52 layers, each of which reads all before it, and three transits.
//
//   board  [clips][frames][pitch]  FP16; the channels of every block side by side, the first 128 filled already
//   jobs   in the network's order; a job is one layer, or 128 outputs of a transit
//
// A thread block does one job for one clip. It multiplies its inputs 32 channels at a time, each as soon as it appears
// on the board, so all the layers of a clip run at once and only the newest 32 channels are on the critical path.
// `clear_board` first fills the board with a NaN that arithmetic never yields, so data is its own ready flag and needs
// no fence. Blocks draw their jobs from a counter, in order, so a block only ever waits for one that is running or has
// ended: this cannot hang, however few blocks the card runs at once.
//
// A tile is 60 frames and two more on each side, which is one of the diarizer's clips. The gate needs the means of the
// whole clip, so a longer clip works its bottleneck out twice: first for the means, then for the output.
#include "dense_gate.cuh"

constexpr int AHEAD = 4;  // chunks of 32 inputs on their way at a time
constexpr unsigned BLANK = 0xffffffff;

__device__ __forceinline__ bool blank(uint4 x) { return max(max(x.x, x.y), max(x.z, x.w)) == BLANK; }

// sums = weights * relu(norm(inputs)). A warp makes 16 channels of all rows.
__device__ __forceinline__ void bottleneck(Sums<16> (&sums)[4], Shared& shared, const Job& job, const Tile& tile) {
    const int lane = threadIdx.x % 32, row = threadIdx.x / 4, quarter = threadIdx.x % 4;
    // Rows outside the clip repeat its ends, and are dropped later.
    const Half* inputs = tile.at(min(max(tile.first - HALO + row, 0), tile.frames - 1), job.input + 8 * quarter);
    const int chunks = job.chunks;
    const uint4* own_weights = job.weights + threadIdx.x / 32 * chunks * 64 + lane;
    uint4 x[AHEAD], weights[AHEAD][2];
    auto fetch = [&](int slot, int chunk) {
        if (chunk >= chunks) return;
        x[slot] = load_published(inputs + 32 * chunk);
        weights[slot][0] = __ldg(own_weights + 64 * chunk), weights[slot][1] = __ldg(own_weights + 64 * chunk + 32);
    };
#pragma unroll
    for (int slot = 0; slot < AHEAD; ++slot) fetch(slot, slot);

    for (int base = 0; base < chunks; base += AHEAD) {
#pragma unroll
        for (int slot = 0; slot < AHEAD; ++slot) {
            const int chunk = base + slot;
            if (chunk >= chunks) break;
            const uint4 scale = shared.norm[4 * chunk + quarter][0], shift = shared.norm[4 * chunk + quarter][1];
            if (blank(x[slot])) {
                do x[slot] = load_published(inputs + 32 * chunk);
                while (blank(x[slot]));
                // What was fetched behind it came too early as well.
#pragma unroll
                for (int i = 1; i < AHEAD; ++i)
                    if (chunk + i < chunks) x[(slot + i) % AHEAD] = load_published(inputs + 32 * (chunk + i));
            }
            shared.chunk[slot % 2][row][quarter] =
                make_uint4(affine_relu(x[slot].x, scale.x, shift.x), affine_relu(x[slot].y, scale.y, shift.y),
                           affine_relu(x[slot].z, scale.z, shift.z), affine_relu(x[slot].w, scale.w, shift.w));
            __syncthreads();
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const int step = i / 4, group = i % 4;
                unsigned rows[4];
                load_matrices(rows, &shared.chunk[slot % 2][16 * group + lane % 16][2 * step + lane / 16]);
                sums[group].add(rows, &weights[slot][step]);
            }
            fetch(slot, chunk + AHEAD);
        }
    }
}

// Calls `store(row, first channel, values)` for each run of four of a lane's sums, with their bias added.
template <typename Store>
__device__ __forceinline__ void for_each_run(const Sums<16> (&sums)[4], const Shared& shared, Store store) {
    const int channel = threadIdx.x / 32 * 16 + threadIdx.x % 4 * 4;
    float bias[4];
    load_floats(bias, shared.biases + channel);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        float y[4];
#pragma unroll
        for (int c = 0; c < 4; ++c) y[c] = sums[i / 2].at(i % 2, c) + bias[c];
        store(8 * i + threadIdx.x % 32 / 4, channel, y);
    }
}

// Applies the three-tap convolution to `shared.y`. Four warps call it, each for 32 frames x 16 channels.
__device__ __forceinline__ void convolve(Sums<16> (&sums)[2], const Shared& shared, const Job& job, int warp) {
    const int lane = threadIdx.x % 32, dilation = job.dilation;
#pragma unroll
    for (int step = 0; step < 3 * WIDTH / 16; ++step) {
        const uint4 weights = shared.local[warp % 2][step][lane];
        const int row = warp / 2 * 32 + lane % 16 + HALO + (step / 8 - 1) * dilation;
#pragma unroll
        for (int group = 0; group < 2; ++group) {
            unsigned rows[4];
            load_matrices(rows, &shared.y[row + 16 * group][step % 8 * 2 + lane / 16]);
            sums[group].add(rows, &weights);
        }
    }
}

__device__ __forceinline__ void publish_gated(const Sums<16> (&sums)[2], const Shared& shared, const Job& job,
                                              const Tile& tile, int warp) {
    const int lane = threadIdx.x % 32, channel = warp % 2 * 16 + lane % 4 * 4;
    const int first = tile.first + warp / 2 * 32 + lane / 4;
    Half* output = tile.at(first, job.output + channel);
    uint2 results[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        float y[4];
        load_floats(y, &shared.gate[unsigned(first + 8 * i) / SEGMENT][channel]);
#pragma unroll
        for (int c = 0; c < 4; ++c) y[c] *= sums[i / 2].at(i % 2, c);
        results[i] = pack_run(y);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (tile.owns(first + 8 * i)) publish(output + 8 * i * tile.pitch, results[i]);
}

__device__ __forceinline__ void run_transit(Shared& shared, const Job& job, Tile tile) {
    for (; tile.first < tile.frames; tile.first += TILE) {
        Sums<16> sums[4];
        bottleneck(sums, shared, job, tile);
        for_each_run(sums, shared, [&](int row, int channel, const float (&y)[4]) {
            const int frame = tile.first - HALO + row;
            if (tile.owns(frame)) publish(tile.at(frame, job.output + channel), pack_run(y));
        });
        __syncthreads();
    }
}

// The first turns add each tile to the context. The last of them has the gate, so outputs start with its tile.
// Half the warps work out the gate while the others convolve.
__device__ __forceinline__ void run_layer(Shared& shared, const Job& job, Tile tile) {
    const int warp = threadIdx.x / 32, last = (tile.frames - 1) / TILE;
    for (int turn = 0; turn <= 2 * last; ++turn) {
        tile.first = (turn <= last ? turn : turn - last - 1) * TILE;
        Sums<16> sums[4];
        bottleneck(sums, shared, job, tile);
        for_each_run(sums, shared, [&](int row, int channel, float (&y)[4]) {
            relu(y);
            const uint2 packed = pack_run(y);
            const unsigned keep = tile.holds(tile.first - HALO + row) ? ~0u : 0;
            ((uint2*)shared.y[row])[channel / 4] = make_uint2(packed.x & keep, packed.y & keep);
        });
        wait_copies<0>();
        __syncthreads();

        if (warp >= 4) {
            if (turn <= last) work_out_gate(shared, job, tile, warp - 4);
            if (turn == last) sync_some<GATE_READY, THREADS>();
        } else if (turn >= last) {
            Sums<16> local[2];
            convolve(local, shared, job, warp);
            if (turn == last) sync_some<GATE_READY, THREADS>();
            publish_gated(local, shared, job, tile, warp);
        }
    }
}

__device__ __forceinline__ void run_job(const Job* jobs, unsigned* counter, Half* board, int clips, int frames,
                                        int pitch) {
    Shared& shared = *dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
        // The counter wraps to zero after the last block, ready for the next launch.
        const unsigned ticket = atomicInc(counter, gridDim.x - 1);
        shared.job = jobs[ticket / clips];
        shared.clip = ticket % clips;
    }
    __syncthreads();
    let_next_kernel_start();
    const Job& job = shared.job;
    const Tile tile = {board + shared.clip * frames * pitch, frames, pitch, 0};

    if (threadIdx.x < 8 * job.chunks) copy_async(&shared.norm[0][0] + threadIdx.x, job.norm + threadIdx.x);
    if (4 * threadIdx.x < (job.local ? BIASES : WIDTH))
        copy_async(shared.biases + 4 * threadIdx.x, job.biases + 4 * threadIdx.x);
    commit_copies();
    if (const uint4* local = job.local)
#pragma unroll
        for (int i = 0; i < sizeof(shared.local) / 16; i += THREADS)
            copy_async(&shared.local[0][0][0] + i + threadIdx.x, local + i + threadIdx.x);
    commit_copies();
    wait_copies<1>();
    __syncthreads();
    wait_for_previous_kernel();

    if (job.local)
        run_layer(shared, job, tile);
    else
        run_transit(shared, job, tile);
}

// Grid (jobs x clips). Few clips are bound by the chain of layers, which is quickest with a multiprocessor to each.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_blocks_few(const Job* jobs, unsigned* counter, Half* board, int clips, int frames, int pitch) {
    run_job(jobs, counter, board, clips, frames, pitch);
}

// Many clips are bound by throughput, and two blocks on a multiprocessor fill each other's waits.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    dense_blocks_many(const Job* jobs, unsigned* counter, Half* board, int clips, int frames, int pitch) {
    run_job(jobs, counter, board, clips, frames, pitch);
}

extern "C" __global__ void clear_board(uint4* board, int vectors) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x)
        board[i] = make_uint4(BLANK, BLANK, BLANK, BLANK);
}
