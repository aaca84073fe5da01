/* Each layer's forward and backward pass, on a few samples. program.py makes the tables.
 *
 * An image lies in memory as [row][column][channel]. Channels and features are padded with zeros
 * to whole vectors, and every layer keeps that padding at zero. */
#include <string.h>
#include <tgmath.h>

#include "products.h"

enum { GATHER, DENSE, CONVOLUTION, MAX_POOL, AVERAGE_POOL, DROPOUT,
       RELU, LEAKY_RELU, ELU, TANH, SIGMOID, SILU, GELU };

typedef struct {
    count kind, inputs, outputs; /* the numbers of one sample, with their padding */
    count units, width;          /* the output features or channels, without and with padding */
    count positions, taps;       /* the windows of an image, and the numbers in one */
    count channels;              /* of the input */
    count segments;              /* of a convolution's taps, if pooled.h takes its backward pass */
    count weight, bias;          /* their places among the parameters */
    count trains_weight, trains_bias;
    double setting;              /* a slope, a scale or a probability */
    const int32_t *sources;      /* where each output or window comes from, or -1 for nowhere */
    const int32_t *offsets;      /* of a convolution's taps, or of the inputs behind a pool's */
    const int32_t *runs;         /* each segment's offset, then each one's first tap, then `taps` */
    const int32_t *places;       /* of each sample's, or each window's, outputs */
    const int32_t *integers;     /* 0, 1, 2, ... */
    const real *shares;          /* of each input in a window's average */
} Layer;

/* What a pass needs beside a layer's own inputs and outputs. */
typedef struct {
    count samples, first;  /* `first` is the first sample's place in its batch */
    real *weights;
    real *gradients, keep; /* gradients = keep * gradients + this pass's */
    real *scratch;
    uint64_t key;          /* of the layer's dropout mask */
} Pass;

enum { DEPTH = 128, WINDOWS = 60 }; /* rows of a product that stay in the first cache */
enum { CACHED = 1 << 16 };          /* and numbers that stay in the second */

/* libm's is not vectorised. In float32: 2^k exp(x - k log 2), by Taylor's series. */
INLINE real exponential(real x) {
    if (sizeof(real) > 4) return exp(x);
    float clamped = x < -87 ? -87 : x > 88 ? 88 : x;
    union { float value; uint32_t bits; } k = {clamped * 1.44269504f + 12582912}, power;
    float whole = k.value - 12582912, r = clamped - whole * 0.693359375f + whole * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 +
                   r * (1.f / 720 + r * (1.f / 5040)))))));
    power.bits = (k.bits + 127) << 23;
    return x < -87 ? 0 : series * power.value;
}

INLINE real logistic(real x) { return 1 / (1 + exponential(-x)); }
INLINE real normal_below(real x) { return (1 + erf(x * (real)0.7071067811865476)) / 2; }

/* The draw that Stream.uniform makes at this place, by SplitMix64. */
INLINE real uniform(uint64_t key, uint64_t place) {
    uint64_t z = key + (place / 2 + 1) * 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    uint32_t word = (uint32_t)((z ^ z >> 31) >> place % 2 * 32);
    return ((int32_t)(word >> 9) + (real)0.5) * (real)0x1p-23;
}

static void drop(const Layer *l, Pass p, const real *restrict in, real *restrict out) {
    real chance = l->setting, scale = chance < 1 ? 1 / (real)(1 - l->setting) : 1;
    EACH(s, p.samples) EACH(i, l->outputs) {
        real draw = uniform(p.key, (p.first + s) * l->units + l->sources[i]);
        out[s * l->outputs + i] = in[s * l->outputs + i] * (draw >= chance ? scale : 0);
    }
}

typedef __typeof__((half){0} < (half){0}) marks;
INLINE half either(marks first, half a, half b) {
    return (half)(((marks)a & first) | ((marks)b & ~first));
}

/* For each half vector of each window: `out` is its place, and `taps` are those of its inputs. */
#define EACH_WINDOW(...)                                                                  \
    EACH(s, p.samples) EACH(w, l.positions) for (count c = 0; c < l.width; c += HALF) {   \
        count out = s * l.outputs + w * l.width + c, in = s * l.inputs + c;               \
        const int32_t *taps = l.sources + w * l.taps;                                     \
        __VA_ARGS__                                                                       \
    }
#define AT(values, place) (*(half *)((values) + (place)))

/* The layer is a copy, which no store can change, so its fields stay in registers. */
INLINE void pool(Layer l, int tap_count, Pass p, const real *x, real *y) {
    if (l.kind == AVERAGE_POOL) EACH_WINDOW(
        half sum = {0};
        EACH(t, tap_count) if (taps[t] >= 0) sum += AT(x, in + taps[t]);
        AT(y, out) = sum * l.shares[w];
    ) else EACH_WINDOW(
        half top = (half){0} - (real)INFINITY;
        EACH(t, tap_count) if (taps[t] >= 0) {
            half v = AT(x, in + taps[t]);
            top = either((v > top) | (v != v), v, top); /* NaN wins, as in torch */
        }
        AT(y, out) = top;
    )
}

static void unpool(Layer l, Pass p, const real *x, const real *y, const real *dy, real *dx) {
    if (l.kind == AVERAGE_POOL) EACH_WINDOW(
        EACH(t, l.taps) if (taps[t] >= 0) AT(dx, in + taps[t]) += AT(dy, out) * l.shares[w];
    ) else EACH_WINDOW(
        half left = AT(dy, out), top = AT(y, out);
        EACH(t, l.taps) if (taps[t] >= 0) {
            marks is_top = AT(x, in + taps[t]) == top;
            AT(dx, in + taps[t]) += either(is_top, left, (half){0});
            left = either(is_top, (half){0}, left); /* of equal ones, the first gets it all */
        }
    )
}

static void forward(const Layer *l, Pass p, const real *restrict x, real *restrict y) {
    count numbers = p.samples * l->outputs, width = l->width;
    real a = l->setting, *weight = p.weights + l->weight, *bias = p.weights + l->bias;
    switch (l->kind) {
    case GATHER:
        EACH(s, p.samples) EACH(i, l->outputs)
            y[s * l->outputs + i] = l->sources[i] < 0 ? 0 : x[s * l->inputs + l->sources[i]];
        break;
    case DENSE:
        multiply_transposed(p.samples, l->units, l->inputs, x, weight, bias, (Matrix){y, width});
        break;
    case CONVOLUTION:
        multiply(p.samples * l->positions, width, l->taps, 8 * DEPTH,
                 (Indexed){x, l->sources, l->offsets}, (Matrix){weight, width}, (Matrix){bias, 0}, 1,
                 (Matrix){y, width});
        break;
    case MAX_POOL: case AVERAGE_POOL:
        if (l->taps == 4) pool(*l, 4, p, x, y); /* the usual size, unrolled */
        else pool(*l, l->taps, p, x, y);
        break;
    case DROPOUT: drop(l, p, x, y); break;
    case RELU: EACH(i, numbers) y[i] = x[i] < 0 ? 0 : x[i]; break;
    case LEAKY_RELU: EACH(i, numbers) y[i] = x[i] > 0 ? x[i] : a * x[i]; break;
    case ELU: EACH(i, numbers) y[i] = x[i] > 0 ? x[i] : a * (exponential(x[i]) - 1); break;
    case TANH: EACH(i, numbers) y[i] = 2 * logistic(2 * x[i]) - 1; break;
    case SILU: EACH(i, numbers) y[i] = x[i] * logistic(x[i]); break;
    case GELU: EACH(i, numbers) y[i] = x[i] * normal_below(x[i]); break;
    case SIGMOID:
        for (count s = 0; s < numbers; s += l->outputs) EACH(i, l->outputs)
            y[s + i] = logistic(x[s + i]) * (l->sources[i] >= 0);
    }
}

/* Each window's share of the gradient is a row of dy W^T, which is added onto its pixels. */
static void spread(const Layer *l, Pass p, const real *dy, real *dx) {
    count width = l->width, taps = (l->taps + LANES - 1) / LANES * LANES;
    real *transposed = p.scratch, *rows = transposed + l->units * taps;
    EACH(n, l->units) EACH(k, taps)
        transposed[n * taps + k] = k < l->taps ? p.weights[l->weight + k * width + n] : 0;
    for (count first = 0, total = p.samples * l->positions; first < total; first += WINDOWS) {
        count windows = least(WINDOWS, total - first);
        multiply(windows, taps, l->units, DEPTH, (Indexed){dy, l->places + first, l->integers},
                 (Matrix){transposed, taps}, (Matrix){0}, 0, (Matrix){rows, taps});
        EACH(m, windows) for (count k = 0; k < l->taps; k += l->channels) {
            real *pixel = dx + l->sources[first + m] + l->offsets[k], *own = rows + m * taps + k;
            count c = 0;
            for (; c + HALF <= l->channels; c += HALF) AT(pixel, c) += AT(own, c);
            for (; c < l->channels; c++) pixel[c] += own[c];
        }
    }
}

/* From the gradient at a layer's outputs to that at its inputs. A dense layer has its own. */
static void backward(const Layer *l, Pass p, const real *restrict x, const real *restrict y,
                     const real *restrict dy, real *restrict dx) {
    count numbers = p.samples * l->inputs;
    real a = l->setting;
    if (l->kind <= AVERAGE_POOL) memset(dx, 0, numbers * sizeof(real));
    switch (l->kind) {
    case GATHER:
        EACH(s, p.samples) EACH(i, l->outputs)
            if (l->sources[i] >= 0) dx[s * l->inputs + l->sources[i]] = dy[s * l->outputs + i];
        break;
    case CONVOLUTION: spread(l, p, dy, dx); break;
    case MAX_POOL: case AVERAGE_POOL: unpool(*l, p, x, y, dy, dx); break;
    case DROPOUT: drop(l, p, dy, dx); break;
    case RELU: EACH(i, numbers) dx[i] = x[i] <= 0 ? 0 : dy[i]; break;
    case LEAKY_RELU: EACH(i, numbers) dx[i] = dy[i] * (x[i] > 0 ? 1 : a); break;
    case ELU: EACH(i, numbers) dx[i] = dy[i] * (x[i] > 0 ? 1 : y[i] + a); break;
    case TANH: EACH(i, numbers) dx[i] = dy[i] * (1 - y[i] * y[i]); break;
    case SIGMOID: EACH(i, numbers) dx[i] = dy[i] * y[i] * (1 - y[i]); break;
    case SILU: EACH(i, numbers) dx[i] = dy[i] * (y[i] + logistic(x[i]) * (1 - y[i])); break;
    case GELU:
        EACH(i, numbers) dx[i] = dy[i] * (normal_below(x[i]) +
            x[i] * (real)0.3989422804014327 * exponential(-x[i] * x[i] / 2));
    }
}

static void accumulate_bias(const Layer *l, Pass p, const real *dy, count rows) {
    count width = l->width;
    if (l->trains_bias) for (count c = 0; c < width; c += HALF) {
        half sums[4] = {{0}}; /* so that no addition waits for the one before */
        count m = 0;
        for (; m + 4 <= rows; m += 4) UNROLLED(i, 4) sums[i] += AT(dy, (m + i) * width + c);
        for (; m < rows; m++) sums[0] += AT(dy, m * width + c);
        half total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        if (p.keep) total += p.keep * AT(p.gradients, l->bias + c);
        AT(p.gradients, l->bias + c) = total;
    }
}

/* The gradients of a convolution's own parameters. */
static void accumulate(const Layer *l, Pass p, const real *x, const real *dy) {
    count width = l->width, rows = p.samples * l->positions;
    Matrix sums = {p.gradients + l->weight, width};
    if (l->trains_weight)
        multiply(l->taps, width, rows, DEPTH, (Indexed){x, l->offsets, l->sources},
                 (Matrix){(real *)dy, width}, p.keep ? sums : (Matrix){0}, p.keep, sums);
    accumulate_bias(l, p, dy, rows);
}

/* Both gradients of a dense layer, on as many columns as stay in the cache between the two.
 * That at the inputs, which may be null, comes first, since the other may step the weights. */
static void dense_backward(const Layer *l, Pass p, const real *x, const real *dy, real *dx) {
    count stride = l->inputs, most = (1 + CACHED / 256 / l->units) * 256;
    for (count first = 0; first < stride; first += most) {
        count columns = least(most, stride - first);
        if (dx) /* few rows of the weights at a time, which the processor then reads ahead */
            multiply(p.samples, columns, l->units, 16, (Indexed){dy, l->places, l->integers},
                     (Matrix){p.weights + l->weight + first, stride}, (Matrix){0}, 0,
                     (Matrix){dx + first, stride});
        if (!p.gradients || !l->trains_weight) continue;
        Matrix sums = {p.gradients + l->weight + first, stride};
        multiply(l->units, columns, p.samples, DEPTH, (Indexed){dy, l->integers, l->places},
                 (Matrix){(real *)x + first, stride}, p.keep ? sums : (Matrix){0}, p.keep, sums);
    }
    if (p.gradients) accumulate_bias(l, p, dy, p.samples);
}
