/* What run.py compares marla's kernels with: libxsmm's JIT. Built with -march=native. */
#include <libxsmm.h>
#include <stdlib.h>

typedef struct {
    char element;
    size_t size, count;
    void *a, *b, *c;
} Stacks;

/* libxsmm is column-major, so it gets b before a. Each product may prefetch the next one's operands. */
#define MULTIPLY(real, dispatch, function)                                                      \
    do {                                                                                        \
        const real one = 1, zero = 0, *a = s->a, *b = s->b;                                     \
        real *c = s->c;                                                                         \
        function kernel = dispatch(n, n, n, NULL, NULL, NULL, &one, &zero, &flags, &prefetch);  \
        if (!kernel) abort();                                                                   \
        for (size_t i = 0; i < s->count; i++, a += step, b += step, c += step)                  \
            kernel(b, a, c, b + step, a + step, c + step);                                      \
    } while (0)

void xsmm_small(const Stacks *s, int with_prefetch) {
    const int flags = LIBXSMM_GEMM_FLAG_NONE;
    const int prefetch = with_prefetch ? LIBXSMM_GEMM_PREFETCH_AL2BL2_VIA_C : LIBXSMM_GEMM_PREFETCH_NONE;
    const libxsmm_blasint n = s->size;
    const size_t step = s->size * s->size;
    if (s->element == 'f')
        MULTIPLY(float, libxsmm_smmdispatch, libxsmm_smmfunction);
    else
        MULTIPLY(double, libxsmm_dmmdispatch, libxsmm_dmmfunction);
}
