// Messages between the blocks of a cluster, from sm_90 on.
#pragma once
#include "hardware.cuh"

__device__ __forceinline__ void cluster_barrier() {
    asm volatile("barrier.cluster.arrive;" ::: "memory");
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

// Returns where the cluster's block `rank` keeps what this block keeps at `place`.
__device__ __forceinline__ unsigned address_in_block(int rank, const void* place) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(place)), "r"(rank));
    return remote;
}

// Counts, in shared memory, the bytes that reach a block. A delivery is complete once one thread has announced its
// size and that many bytes have come, in either order. Then the next delivery begins.
struct Mailbox {
    unsigned long long state;

    // One thread calls this, before a cluster barrier.
    __device__ __forceinline__ void open() {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory");
    }

    __device__ __forceinline__ void expect(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    // Waits for the current delivery or the one before it; `parity` is its number modulo 2.
    __device__ __forceinline__ void wait(int parity) {
        unsigned complete;
        do {
            asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                         : "=r"(complete)
                         : "r"(shared_address(this)), "r"(parity)
                         : "memory");
        } while (!complete);
    }
};

// Both addresses come from `address_in_block`.
__device__ __forceinline__ void post(unsigned place, unsigned mailbox, unsigned value) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(place),
                 "r"(value), "r"(mailbox)
                 : "memory");
}
