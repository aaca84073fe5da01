/* Matrix products in register tiles. They use the vector extensions of GCC and Clang, so the
 * compiler's flags alone decide the instructions. */
#include "term.h"

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#if defined(__AVX512F__) || defined(__aarch64__) /* 32 registers */
enum { TILE_VECTORS = 4, DOT_ROWS = 5 };
#else
enum { TILE_VECTORS = 2, DOT_ROWS = 3 };
#endif

enum { LANES = VECTOR_BYTES / sizeof(real), HALF = LANES / 2, DOT_COLUMNS = 4 };

#define UNALIGNED(bytes) __attribute__((vector_size(bytes), aligned(sizeof(real)), may_alias))
typedef real vector UNALIGNED(VECTOR_BYTES);
typedef real half UNALIGNED(VECTOR_BYTES / 2);
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)

INLINE count least(count a, count b) { return a < b ? a : b; }

/* The next of as few parts of `left` as can be, all of about one size. */
INLINE count even_part(count left, count most) {
    if (left >= 3 * most) return most;
    count parts = (left + most - 1) / most;
    return (left + parts - 1) / parts;
}

/* A[m][k] = values[rows[m] + columns[k]]. With the windows of an image as rows and a kernel's
 * taps as columns, a product is a convolution. Swapping the tables transposes A. */
typedef struct { const real *values; const int32_t *rows, *columns; } Indexed;
typedef struct { real *values; count stride; } Matrix; /* a stride of 0 repeats one row */

/* C = keep * start + A B, on R rows and V vectors. A start without values is zero. */
#define DEFINE_TILE(name, type)                                                                 \
    INLINE void name(int R, int V, count K, Indexed a, Matrix b, Matrix start, real keep,       \
                     Matrix c) {                                                                \
        type sums[10][TILE_VECTORS];                                                            \
        const real *rows[10];                                                                   \
        UNROLLED(r, R) {                                                                        \
            rows[r] = a.values + a.rows[r];                                                     \
            UNROLLED(v, V) sums[r][v] = (type){0};                                              \
            if (start.values) UNROLLED(v, V)                                                    \
                sums[r][v] = keep * ((type *)(start.values + r * start.stride))[v];             \
        }                                                                                       \
        EACH(k, K) {                                                                            \
            const type *factors = (type *)(b.values + k * b.stride);                            \
            count column = a.columns[k];                                                        \
            UNROLLED(r, R) UNROLLED(v, V) sums[r][v] += rows[r][column] * factors[v];           \
        }                                                                                       \
        UNROLLED(r, R) UNROLLED(v, V) ((type *)(c.values + r * c.stride))[v] = sums[r][v];      \
    }
DEFINE_TILE(tile, vector)
DEFINE_TILE(half_tile, half)

INLINE Matrix from(Matrix matrix, count row, count column) {
    if (matrix.values) matrix.values += row * matrix.stride + column;
    return matrix;
}

/* A tile is as tall as the registers allow. */
INLINE int most_rows(count vectors) { return 2 * vectors > TILE_VECTORS ? 6 : 10; }

/* R rows of a product. Each shape of tile is compiled apart, so that its sums stay in registers. */
INLINE void strip(int R, count N, count K, Indexed a, Matrix b, Matrix start, real keep, Matrix c) {
    if (N == HALF) half_tile(R, 1, K, a, b, start, keep, c);
    else for (count n = 0; n < N; n += TILE_VECTORS * LANES) {
        count vectors = least(TILE_VECTORS, (N - n) / LANES);
#define TILE(V)                                                   \
    if (V <= TILE_VECTORS && R <= most_rows(V) && vectors == V)   \
        tile(R, V, K, a, from(b, 0, n), from(start, 0, n), keep, from(c, 0, n));
        TILE(1) TILE(2) TILE(3) TILE(4)
    }
}

/* C[M][N] = keep * start + A[M][K] B[K][N], where N is HALF or a multiple of LANES.
 * `depth` rows of B are used up at a time, while they are in the cache. */
static void multiply(count M, count N, count K, count depth, Indexed a, Matrix b, Matrix start,
                     real keep, Matrix c) {
    for (count k = 0, deep; k < K; k += deep, start = c, keep = 1) {
        deep = even_part(K - k, depth);
        for (count m = 0, rows; m < M; m += rows) {
            Indexed part = {a.values, a.rows + m, a.columns + k};
            switch (rows = even_part(M - m, most_rows(N / LANES))) {
#define STRIP(R) \
    case R: strip(R, N, deep, part, from(b, k, 0), from(start, m, 0), keep, from(c, m, 0)); break;
                STRIP(1) STRIP(2) STRIP(3) STRIP(4) STRIP(5)
                STRIP(6) STRIP(7) STRIP(8) STRIP(9) STRIP(10)
            }
        }
    }
}

INLINE real sum_of_lanes(vector v) {
    typedef real part __attribute__((vector_size(16)));
    union { vector whole; part parts[VECTOR_BYTES / 16]; } lanes = {v};
    part sum = lanes.parts[0];
    UNROLLED(i, VECTOR_BYTES / 16 - 1) sum += lanes.parts[i + 1];
    enum { LAST = 16 / sizeof(real) - 1 };
    return LAST == 1 ? sum[0] + sum[1] : (sum[0] + sum[LAST - 1]) + (sum[1] + sum[LAST]);
}

INLINE void dot_tile(int R, count columns, count K, const real *x, const real *w, const real *bias,
                     Matrix y) {
    vector sums[DOT_ROWS][DOT_COLUMNS];
    const real *rows[DOT_COLUMNS];
    UNROLLED(c, DOT_COLUMNS) {
        rows[c] = w + least(c, columns - 1) * K;
        UNROLLED(r, R) sums[r][c] = (vector){0};
    }
    for (count k = 0; k < K; k += LANES) UNROLLED(c, DOT_COLUMNS) {
        vector weights = *(vector *)(rows[c] + k);
        UNROLLED(r, R) sums[r][c] += weights * *(vector *)(x + r * K + k);
    }
    UNROLLED(c, DOT_COLUMNS) if (c < columns)
        UNROLLED(r, R) y.values[r * y.stride + c] = bias[c] + sum_of_lanes(sums[r][c]);
}

/* Y[M][N] = bias + X[M][K] W[N][K]^T, where K is a multiple of LANES. */
static void multiply_transposed(count M, count N, count K, const real *x, const real *w,
                                const real *bias, Matrix y) {
    for (count n = 0; n < N; n += DOT_COLUMNS)
        for (count m = 0, rows; m < M; m += rows) {
            rows = even_part(M - m, DOT_ROWS);
#define DOTS(R)                     \
    if (R <= DOT_ROWS && rows == R) \
        dot_tile(R, N - n, K, x + m * K, w + n * K, bias + n, from(y, m, n));
            DOTS(1) DOTS(2) DOTS(3) DOTS(4) DOTS(5)
        }
}
