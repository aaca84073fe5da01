/* The backward pass of a convolution and the maximum pool after it, as one.
 *
 * Only one output of each window has a gradient, so under a pool of 2x2 a dense product would
 * spend three quarters of its work on zeros. Here each channel visits its winners alone. Vectors
 * then run along the kernel's taps, which layers.py cuts into segments of consecutive inputs. */

enum { BLOCK = 48, MOST_TAPS = 9, GROUP = 9 }; /* windows, and segments, at a time */

/* A whole number as wide as a real one. */
typedef __typeof__(_Generic((real)0, float: (int32_t)0, default: (int64_t)0)) mark;
typedef mark wholes __attribute__((vector_size(sizeof(half))));

typedef struct {
    count windows, width, segments;
    const real *slopes;     /* [windows][width], at the pool's outputs */
    mark *winners, *places; /* the same: the tap that has the maximum, and its corner */
    int32_t corners[BLOCK][MOST_TAPS]; /* where the convolution's input to each tap begins */
} Block;

INLINE void find_winners(int taps, const Layer *conv, count first, const real *x, const real *y,
                         Block *b) {
    const Layer *pool = conv + 1;
    count width = b->width, s = first / pool->positions, w = first % pool->positions;
    for (count i = 0; i < b->windows; i++, w++) {
        if (w == pool->positions) w = 0, s++;
        int32_t sources[MOST_TAPS], corners[MOST_TAPS];
        EACH(t, taps) {
            sources[t] = pool->sources[w * taps + t];
            b->corners[i][t] = corners[t] = s * conv->inputs + pool->offsets[w * taps + t];
        }
        for (count c = 0; c < width; c += HALF) {
            half top = AT(y, (first + i) * width + c), winner = {0}, place = {0};
            for (int t = taps - 1; t >= 0; t--) if (sources[t] >= 0) { /* the first one wins */
                marks is_top = AT(x, s * pool->inputs + sources[t] + c) == top;
                winner = either(is_top, (half)((wholes){0} + t), winner);
                place = either(is_top, (half)((wholes){0} + corners[t]), place);
            }
            AT(b->winners, i * width + c) = winner, AT(b->places, i * width + c) = place;
        }
    }
}

/* sums[unit][segment] += the sum over the windows of slope * the winner's inputs. */
#define DEFINE_SUM_INPUTS(name, type)                                                        \
    INLINE void name(int G, const Block *b, count units, const real *x, const int32_t *offsets, \
                     vector *sums) {                                                         \
        count width = b->width, end = b->windows * width;                                    \
        const real *starts[GROUP], *slopes = b->slopes;                                      \
        const mark *places = b->places;                                                      \
        UNROLLED(j, G) starts[j] = x + offsets[j];                                           \
        for (count n = 0; n < units; n++, sums += b->segments) {                             \
            type found[GROUP];                                                               \
            UNROLLED(j, G) found[j] = *(type *)(sums + j);                                   \
            for (count i = n; i < end; i += width)                                           \
                UNROLLED(j, G) found[j] += slopes[i] * *(type *)(starts[j] + places[i]);     \
            UNROLLED(j, G) *(type *)(sums + j) = found[j];                                   \
        }                                                                                    \
    }
DEFINE_SUM_INPUTS(sum_inputs, vector)
DEFINE_SUM_INPUTS(sum_few_inputs, half) /* which straddles fewer cache lines */

/* dx at each tap's inputs += the sum over the units that it won of slope * kernel[unit]. */
INLINE void sum_kernels(int G, const Block *b, count taps, const int32_t *lists,
                        const vector *kernels, const int32_t *offsets, real *dx) {
    count width = b->width, segments = b->segments;
    EACH(i, b->windows) EACH(t, taps) {
        const int32_t *list = lists + (i * taps + t) * (width + 2);
        if (!list[0]) continue;
        vector found[GROUP];
        UNROLLED(j, G) found[j] = (vector){0};
        EACH(k, list[0]) {
            real slope = b->slopes[i * width + list[k + 1]];
            const vector *kernel = kernels + list[k + 1] * segments;
            UNROLLED(j, G) found[j] += slope * kernel[j];
        }
        UNROLLED(j, G) *(vector *)(dx + b->corners[i][t] + offsets[j]) += found[j];
    }
}

/* Each size of group is compiled apart, so that its sums stay in registers. */
#define SIZE(G, function, ...) if (size == G) function(G, __VA_ARGS__);
#define EACH_GROUP(...)                                                                       \
    for (count j = 0, size; j < segments; j += size) {                                        \
        size = even_part(segments - j, GROUP);                                                \
        SIZE(1, __VA_ARGS__) SIZE(2, __VA_ARGS__) SIZE(3, __VA_ARGS__) SIZE(4, __VA_ARGS__)   \
        SIZE(5, __VA_ARGS__) SIZE(6, __VA_ARGS__) SIZE(7, __VA_ARGS__) SIZE(8, __VA_ARGS__)   \
        SIZE(9, __VA_ARGS__)                                                                  \
    }

/* `values` holds the convolution's inputs, its outputs and the pool's. `dx` may be null. */
static void pooled_backward(const Layer *conv, Pass p, real *const *values, const real *dy, real *dx) {
    const Layer *pool = conv + 1;
    count width = conv->width, units = conv->units, segments = conv->segments, row = segments * LANES;
    const int32_t *offsets = conv->runs, *firsts = offsets + segments; /* then their ends */
    real *kernels = p.scratch, *sums = kernels + units * row;
    mark *winners = (mark *)(sums + units * row), *places = winners + BLOCK * width;
    int32_t *lists = (int32_t *)(places + BLOCK * width);
    int trains = p.gradients && conv->trains_weight, is_narrow = 1;
    EACH(j, segments) is_narrow &= firsts[j + 1] - firsts[j] <= HALF;
#define EACH_WEIGHT(...)                                                            \
    EACH(j, segments) EACH(n, units) EACH(k, firsts[j + 1] - firsts[j]) {           \
        count ours = n * row + j * LANES + k;                                       \
        count theirs = conv->weight + (firsts[j] + k) * width + n;                  \
        __VA_ARGS__;                                                                \
    }
    memset(kernels, 0, 2 * units * row * sizeof(real));
    if (dx) {
        memset(dx, 0, (p.samples * conv->inputs + LANES) * sizeof(real));
        EACH_WEIGHT(kernels[ours] = p.weights[theirs])
    }
    for (count first = 0, total = p.samples * pool->positions; first < total; first += BLOCK) {
        Block b = {least(BLOCK, total - first), width, segments, dy + first * width, winners, places, {{0}}};
        if (pool->taps == 4) find_winners(4, conv, first, values[1], values[2], &b);
        else find_winners(pool->taps, conv, first, values[1], values[2], &b);
        if (trains && is_narrow)
            EACH_GROUP(sum_few_inputs, &b, units, values[0], offsets + j, (vector *)sums + j)
        else if (trains) EACH_GROUP(sum_inputs, &b, units, values[0], offsets + j, (vector *)sums + j)
        if (!dx) continue;
        EACH(i, b.windows * pool->taps) lists[i * (width + 2)] = 0;
        EACH(n, units) EACH(i, b.windows) { /* each list is its length, and then its units */
            int32_t *list = lists + (i * pool->taps + winners[i * width + n]) * (width + 2);
            int32_t length = list[0];
            list[length + 1] = n, list[0] = length + (b.slopes[i * width + n] != 0);
        }
        EACH_GROUP(sum_kernels, &b, pool->taps, lists, (vector *)kernels + j, offsets + j, dx)
    }
    if (trains) EACH_WEIGHT(
        p.gradients[theirs] = sums[ours] + (p.keep ? p.keep * p.gradients[theirs] : 0)
    )
    if (p.gradients) accumulate_bias(conv, p, dy, p.samples * pool->positions);
}
