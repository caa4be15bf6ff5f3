/* Prints one core's peak in f64 GFLOP/s: independent multiply-adds in registers. Built with -O2 -march=native. */
#include <stdio.h>
#include <time.h>

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#else
#define VECTOR_BYTES 32
#endif
#define CHAINS 12
#define ROUNDS 100000
#define TRIES 2000
typedef double Vector __attribute__((vector_size(VECTOR_BYTES)));

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
    double best = 1e18;
    for (int try = 0; try < TRIES; try++) {
        Vector sums[CHAINS] = {0}, factor = {0};
        const double start = nanoseconds();
        for (long round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 12
            for (int chain = 0; chain < CHAINS; chain++)
                __asm__ volatile("vfmadd231pd %1, %1, %0" : "+v"(sums[chain]) : "v"(factor));
        }
        const double taken = nanoseconds() - start;
        if (taken < best) best = taken;
    }
    printf("%f\n", (double)ROUNDS * CHAINS * 2 * (VECTOR_BYTES / sizeof(double)) / best);
}
