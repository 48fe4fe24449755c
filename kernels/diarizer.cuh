// What the diarizer's kernels share: the layout of clips, rows and weights, and one layer of attention.
// reference/diarizer.py has the same arithmetic, and streamseg/backends/cuda/diarizer.py packs these structures.
//
// A block works on one query, and a thread on one key. Sums have a fixed order, so a result does not depend on the batch.
#pragma once
#include "hardware.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int DIMENSIONS = 192, WIDTH = 64, PAIR_WIDTH = 32, HEADS = 4, VIEWS = 1 + HEADS;
constexpr int ENCODER_LAYERS = 2, DECODER_LAYERS = 3, CONTEXT = 32;
constexpr int CLIP_FEATURES = 13, PROBES = 3, PAIR_FEATURES = 12, PAIR_INPUTS = PAIR_FEATURES + 2 * VIEWS;
constexpr int SUMMARY = PAIR_WIDTH + 4, QUIETNESS = 10;
constexpr int OCTETS = DIMENSIONS / 8;

struct Clip {
    long long number, start, stop;
    int frames, elapsed;
    float features[CLIP_FEATURES];
    unsigned char links[CONTEXT][2];
    int track;
};

// What a stream's memory holds of a clip. The terms are its shares of each layer's pairs, when it is a key.
struct Row {
    uint4 vector[OCTETS], mean[OCTETS];  // FP16
    float encoder_terms[ENCODER_LAYERS][PAIR_WIDTH], decoder_terms[DECODER_LAYERS + 1][PAIR_WIDTH];
    float state[WIDTH];
    Clip clip;
};

// Every matrix is [inputs][outputs].
struct alignas(16) PairWeights {
    float pair[PAIR_INPUTS][PAIR_WIDTH], hidden[PAIR_WIDTH][PAIR_WIDTH], hidden_bias[PAIR_WIDTH];
    float heads[PAIR_WIDTH][HEADS];  // After the last layer, the first column gives the log odds of one person.
};

struct Layer {
    PairWeights pairs;
    float query[WIDTH][PAIR_WIDTH], query_bias[PAIR_WIDTH];
    float up[WIDTH + HEADS * SUMMARY][2 * WIDTH], up_bias[2 * WIDTH], down[2 * WIDTH][WIDTH], down_bias[WIDTH];
};

struct Weights {
    Layer encoder[ENCODER_LAYERS], decoder[DECODER_LAYERS + 1];  // The last has only its pairs and its query.
    float probes[DIMENSIONS][4], input[CLIP_FEATURES + 1 + PROBES][WIDTH], input_bias[WIDTH];
    float encoder_keys[WIDTH][ENCODER_LAYERS * PAIR_WIDTH], decoder_keys[WIDTH][(DECODER_LAYERS + 1) * PAIR_WIDTH];
    float output[WIDTH][4], output_bias[4];  // weight, non-speech, and in the bias the log odds of one person
};

// A query's work in shared memory.
struct Query {
    PairWeights weights;
    float4 views[VIEWS][DIMENSIONS / 4];  // its vector, and a mean for each head
    float4 attention[THREADS];
    float4 warp_totals[WARPS];
    union {
        float warp_sums[WARPS][HEADS][DIMENSIONS];
        float warp_pairs[WARPS][HEADS][PAIR_WIDTH];
    };
    float state[WIDTH], inputs[WIDTH + HEADS * SUMMARY];  // `inputs` begins with the normalised state.
    float term[PAIR_WIDTH], up[2 * WIDTH], down[WIDTH], parts[THREADS];
    const Row* keys[THREADS];
};

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// Combines four values of every thread of the block, for all threads.
template <typename Combine>
__device__ __forceinline__ float4 block_reduce(Query& query, float4 own, Combine combine) {
    auto both = [&](float4 a, float4 b) {
        return make_float4(combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w));
    };
#pragma unroll
    for (int step = 16; step; step /= 2)
        own = both(own, make_float4(__shfl_xor_sync(ALL_LANES, own.x, step), __shfl_xor_sync(ALL_LANES, own.y, step),
                                    __shfl_xor_sync(ALL_LANES, own.z, step), __shfl_xor_sync(ALL_LANES, own.w, step)));
    __syncthreads();
    if (threadIdx.x % 32 == 0) query.warp_totals[threadIdx.x / 32] = own;
    __syncthreads();
    own = query.warp_totals[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) own = both(own, query.warp_totals[warp]);
    return own;
}

__device__ __forceinline__ void unpack_octet(uint4 packed, float (&values)[8]) {
    const unsigned pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 pair = unpack(pairs[i]);
        values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
    }
}

// output = input * matrix + bias, by the whole block. `input` is in shared memory, and `bias` may be null.
template <int OUTPUTS>
__device__ __forceinline__ void dense(Query& query, const float* input, int inputs, const float (*matrix)[OUTPUTS],
                                      const float* bias, float* output, bool relu = false) {
    constexpr int PARTS = THREADS / OUTPUTS;
    float sum = 0;
    __syncthreads();
    if (threadIdx.x < PARTS * OUTPUTS) {
#pragma unroll 16
        for (int i = threadIdx.x / OUTPUTS; i < inputs; i += PARTS) sum += input[i] * matrix[i][threadIdx.x % OUTPUTS];
    }
    query.parts[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < OUTPUTS) {
        sum = bias ? bias[threadIdx.x] : 0;
        for (int part = 0; part < PARTS; ++part) sum += query.parts[part * OUTPUTS + threadIdx.x];
        output[threadIdx.x] = relu ? fmaxf(sum, 0) : sum;
    }
    __syncthreads();
}

// Writes the state, normalised, to the start of `inputs`.
__device__ __forceinline__ void normalise(Query& query) {
    __syncthreads();
    if (threadIdx.x < 32) {
        float a = query.state[threadIdx.x], b = query.state[threadIdx.x + 32];
        const float mean = warp_sum(a + b) / WIDTH;
        a -= mean, b -= mean;
        const float scale = rsqrtf(warp_sum(a * a + b * b) / WIDTH + 1e-5f);
        query.inputs[threadIdx.x] = a * scale, query.inputs[threadIdx.x + 32] = b * scale;
    }
}

// Begins a query from its row. `key` is this thread's, or null.
__device__ __forceinline__ void begin_query(Query& query, const Row& row, const Row* key) {
    query.keys[threadIdx.x] = key;
    if (threadIdx.x < WIDTH) query.state[threadIdx.x] = row.state[threadIdx.x];
    if (threadIdx.x < DIMENSIONS) {
        for (int view = 0; view < VIEWS; ++view)
            ((float*)query.views[view])[threadIdx.x] = to_float(((const Half*)(view ? row.mean : row.vector))[threadIdx.x]);
    }
}

// A pair's features have the order of `PAIR_FEATURES` in streamseg/models/diarizer.py.
__device__ __forceinline__ void pair_features(const Clip& ours, const Clip& theirs, float (&inputs)[PAIR_INPUTS]) {
    const long long back = ours.number - theirs.number, distance = back < 0 ? -back : back;
    const unsigned char* links = (back < 0 ? theirs : ours).links[distance < CONTEXT ? distance : 0];
    const float scale = distance < CONTEXT ? 1.f / 255 : 0, after = float(ours.stop - theirs.stop);
    auto shared = [&](int own, int other) { return fmaxf(fminf(own - fmaxf(after, 0), other + fminf(after, 0)), 0); };
    inputs[0] = links[0] * scale, inputs[1] = links[1] * scale;
    inputs[2] = back == 0, inputs[3] = back < 0;
    inputs[4] = shared(ours.frames, theirs.frames) / 72;
    inputs[5] = shared(ours.elapsed, theirs.elapsed) > 0;
    inputs[6] = inputs[5] * inputs[0], inputs[7] = inputs[5] * inputs[1];
    inputs[8] = 30 / (30 + fabsf(after)), inputs[9] = 180 / (180 + fabsf(after));
    inputs[10] = 1800 / (1800 + fabsf(after));
    inputs[11] = fabsf(ours.features[QUIETNESS] - theirs.features[QUIETNESS]);
}

// The cosines of a key's FP16 vector to each of the query's views.
__device__ __forceinline__ void cosines(const Query& query, const uint4* packed, float* sums) {
#pragma unroll
    for (int view = 0; view < VIEWS; ++view) sums[view] = 0;
#pragma unroll 4
    for (int octet = 0; octet < OCTETS; ++octet) {
        float x[8];
        unpack_octet(packed[octet], x);
#pragma unroll
        for (int view = 0; view < VIEWS; ++view) {
            const float4 a = query.views[view][2 * octet], b = query.views[view][2 * octet + 1];
            sums[view] += a.x * x[0] + a.y * x[1] + a.z * x[2] + a.w * x[3] + b.x * x[4] + b.y * x[5] + b.z * x[6] + b.w * x[7];
        }
    }
}

// sums += input * matrix, for one thread.
template <int INPUTS, int OUTPUTS>
__device__ __forceinline__ void add_product(const float (&input)[INPUTS], const float (&matrix)[INPUTS][OUTPUTS],
                                            float (&sums)[OUTPUTS]) {
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) {
#pragma unroll
        for (int j = 0; j < OUTPUTS; j += 4) {
            const float4 w = *(const float4*)&matrix[i][j];
            sums[j] += input[i] * w.x, sums[j + 1] += input[i] * w.y, sums[j + 2] += input[i] * w.z, sums[j + 3] += input[i] * w.w;
        }
    }
}

// The state of this thread's pair, and each head's log odds for it. Without a key, the state is zeros.
// The encoder's keys have no mean yet, so their vector stands in for it.
template <bool ENCODER>
__device__ __forceinline__ void pair_state(Query& query, const Clip& clip, const Layer& layer, int index,
                                           float (&pair)[PAIR_WIDTH], float (&odds)[HEADS]) {
    normalise(query);
    for (int i = threadIdx.x; i < sizeof(PairWeights) / 16; i += THREADS)
        ((float4*)&query.weights)[i] = ((const float4*)&layer.pairs)[i];
    dense(query, query.inputs, WIDTH, layer.query, layer.query_bias, query.term);
#pragma unroll
    for (int i = 0; i < PAIR_WIDTH; ++i) pair[i] = 0;
#pragma unroll
    for (int head = 0; head < HEADS; ++head) odds[head] = 0;
    const Row* key = query.keys[threadIdx.x];
    if (!key) return;

    float inputs[PAIR_INPUTS], first[PAIR_WIDTH];
    pair_features(clip, key->clip, inputs);
    cosines(query, key->vector, inputs + PAIR_FEATURES);
    if (ENCODER) {
#pragma unroll
        for (int view = 0; view < VIEWS; ++view) inputs[PAIR_FEATURES + VIEWS + view] = inputs[PAIR_FEATURES + view];
    } else {
        cosines(query, key->mean, inputs + PAIR_FEATURES + VIEWS);
    }
    const float4* terms = (const float4*)(ENCODER ? key->encoder_terms[index] : key->decoder_terms[index]);
#pragma unroll
    for (int i = 0; i < PAIR_WIDTH; i += 4) {
        const float4 term = terms[i / 4];
        first[i] = term.x, first[i + 1] = term.y, first[i + 2] = term.z, first[i + 3] = term.w;
    }
    add_product(inputs, query.weights.pair, first);
#pragma unroll
    for (int i = 0; i < PAIR_WIDTH; ++i) first[i] = fmaxf(first[i] + query.term[i], 0), pair[i] = query.weights.hidden_bias[i];
    add_product(first, query.weights.hidden, pair);
#pragma unroll
    for (int i = 0; i < PAIR_WIDTH; ++i) pair[i] = fmaxf(pair[i], 0);
    add_product(pair, query.weights.heads, odds);
}

// The softmax of each head over the keys. It also goes to `query.attention`, and its norm to the summary.
__device__ __forceinline__ void softmax(Query& query, float (&odds)[HEADS]) {
    const bool has_key = query.keys[threadIdx.x];
    auto add = [](float a, float b) { return a + b; };
    float4 own = has_key ? make_float4(odds[0], odds[1], odds[2], odds[3]) : make_float4(-1e30f, -1e30f, -1e30f, -1e30f);
    const float4 most = block_reduce(query, own, [](float a, float b) { return fmaxf(a, b); });
    own = make_float4(expf(own.x - most.x), expf(own.y - most.y), expf(own.z - most.z), expf(own.w - most.w));
    const float4 total = block_reduce(query, own, add);
    odds[0] = own.x / total.x, odds[1] = own.y / total.y, odds[2] = own.z / total.z, odds[3] = own.w / total.w;
    query.attention[threadIdx.x] = make_float4(odds[0], odds[1], odds[2], odds[3]);
    const float4 squares =
        block_reduce(query, make_float4(odds[0] * odds[0], odds[1] * odds[1], odds[2] * odds[2], odds[3] * odds[3]), add);
    if (threadIdx.x == 0) {
        float* narrowness = query.inputs + WIDTH + PAIR_WIDTH + 3;
        narrowness[0] = sqrtf(squares.x), narrowness[SUMMARY] = sqrtf(squares.y);
        narrowness[2 * SUMMARY] = sqrtf(squares.z), narrowness[3 * SUMMARY] = sqrtf(squares.w);
    }
}

// Each head's mean of the pairs' states goes to the summary. In each of five steps, a lane hands half of its values
// to another, so that lane i ends with the warp's sum of value i.
__device__ __forceinline__ void pool_pairs(Query& query, const float (&pair)[PAIR_WIDTH], const float (&attention)[HEADS]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
        float values[PAIR_WIDTH];
#pragma unroll
        for (int i = 0; i < PAIR_WIDTH; ++i) values[i] = attention[head] * pair[i];
#pragma unroll
        for (int step = 0; step < 5; ++step) {
            const int half = 16 >> step;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                if (i >= half) continue;
                const float low = values[i], high = values[i + half];
                values[i] = (lane & half ? high : low) + __shfl_xor_sync(ALL_LANES, lane & half ? low : high, half);
            }
        }
        query.warp_pairs[threadIdx.x / 32][head][lane] = values[0];
    }
    __syncthreads();
    if (threadIdx.x < HEADS * PAIR_WIDTH) {
        float sum = 0;
        for (int warp = 0; warp < WARPS; ++warp) sum += query.warp_pairs[warp][threadIdx.x / 32][lane];
        query.inputs[WIDTH + threadIdx.x / 32 * SUMMARY + lane] = sum;
    }
    __syncthreads();
}

// Each head's mean of the keys' vectors becomes a view, and its length and cosines go to the summary.
// A warp takes every eighth of the first `keys` keys, and a lane eight dimensions.
__device__ __forceinline__ void pool_vectors(Query& query, int keys) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (lane < OCTETS) {
        float sums[HEADS][8] = {};
#pragma unroll 4
        for (int key = warp; key < keys; key += WARPS) {
            float x[8];
            unpack_octet(query.keys[key]->vector[lane], x);
            const float4 a = query.attention[key];
#pragma unroll
            for (int i = 0; i < 8; ++i) sums[0][i] += a.x * x[i], sums[1][i] += a.y * x[i], sums[2][i] += a.z * x[i], sums[3][i] += a.w * x[i];
        }
#pragma unroll
        for (int i = 0; i < HEADS * 8; ++i) query.warp_sums[warp][i / 8][8 * lane + i % 8] = sums[i / 8][i % 8];
    }
    __syncthreads();

    float* summary = query.inputs + WIDTH + warp * SUMMARY + PAIR_WIDTH;
    auto view = [&](int index) { return (float*)query.views[index] + lane; };
    if (warp < HEADS) {
        float mean[DIMENSIONS / 32] = {}, squares = 0;
#pragma unroll
        for (int i = 0; i < DIMENSIONS / 32; ++i) {
            for (int part = 0; part < WARPS; ++part) mean[i] += query.warp_sums[part][warp][32 * i + lane];
            squares += mean[i] * mean[i];
        }
        const float length = sqrtf(warp_sum(squares) + 1e-6f);
#pragma unroll
        for (int i = 0; i < DIMENSIONS / 32; ++i) view(1 + warp)[32 * i] = mean[i] / length;
        if (lane == 0) summary[0] = length;
    }
    __syncthreads();
    if (warp < HEADS) {
        float to_own = 0, to_next = 0;
        for (int i = 0; i < DIMENSIONS; i += 32)
            to_own += view(1 + warp)[i] * view(0)[i], to_next += view(1 + warp)[i] * view(1 + (warp + 1) % HEADS)[i];
        to_own = warp_sum(to_own), to_next = warp_sum(to_next);
        if (lane == 0) summary[1] = to_own, summary[2] = to_next;
    }
}

// One layer: the query attends to its `keys` keys, which the first threads have, and changes its state and its views.
template <bool ENCODER>
__device__ __forceinline__ void attend(Query& query, const Clip& clip, const Layer& layer, int index, int keys) {
    float pair[PAIR_WIDTH], attention[HEADS];
    pair_state<ENCODER>(query, clip, layer, index, pair, attention);
    softmax(query, attention);
    pool_pairs(query, pair, attention);
    pool_vectors(query, keys);
    dense(query, query.inputs, WIDTH + HEADS * SUMMARY, layer.up, layer.up_bias, query.up, true);
    dense(query, query.up, 2 * WIDTH, layer.down, layer.down_bias, query.down);
    if (threadIdx.x < WIDTH) query.state[threadIdx.x] += query.down[threadIdx.x];
}
