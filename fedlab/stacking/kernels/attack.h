/* The white-box attack of attacks.py. */

typedef struct {
    count clients, samples, steps;
    const real *x;
    const int64_t *y, *counts;
    const uint64_t *keys;  /* [clients], of the random start; null for none */
    real *points;          /* shaped as x */
    uint8_t *standing;     /* null, or cleared for each sample that is wrong at some point */
    uint8_t *moved;        /* null, or set for each input that ever has a gradient */
    double radius, size, lowest, highest;
} Attack;

/* Returns whether `label` has the first of the largest logits, and leaves the slopes of
 * log((1 - p) / p), which unlike the cross-entropy's never round to zero. */
static int wrong_log_odds(const real *z, real *slopes, count outputs, count padded, count label) {
    real top = -INFINITY, sum = 0;
    int is_right = 1;
    EACH(i, outputs) if (i != label) {
        top = z[i] > top ? z[i] : top;
        is_right &= i < label ? z[label] > z[i] : z[label] >= z[i];
    }
    EACH(i, padded) sum += slopes[i] = i < outputs && i != label ? exponential(z[i] - top) : 0;
    EACH(i, outputs) slopes[i] = i == label ? -1 : slopes[i] / sum;
    return is_right;
}

INLINE real within(real v, real low, real high) { return v < low ? low : v > high ? high : v; }

/* PGD in the L-infinity ball. All steps on a few samples are taken while they are in the cache. */
int attack(const Program *program, const Attack *a) {
    Workspace w;
    if (!prepare(&w, program, 0)) return 1;
    count inputs = program->inputs, stride = program->layers[0].inputs;
    count padded = program->layers[program->depth - 1].outputs;
    real radius = a->radius, size = a->size, lowest = a->lowest, highest = a->highest;
#define MOVE(offset)                                                                          \
    EACH(s, p.samples) {                                                                      \
        const real *restrict x = a->x + (row + s) * inputs, *restrict g = w.dy + s * stride;  \
        real *restrict point = w.values[0] + s * stride;                                      \
        (void)g;                                                                              \
        EACH(i, inputs) {                                                                     \
            real low = x[i] - radius, high = x[i] + radius;                                   \
            point[i] = within(point[i] + (offset), low < lowest ? lowest : low,               \
                              high > highest ? highest : high);                               \
        }                                                                                     \
    }
    EACH_CLIENT(a->clients) {
        load(&w, client);
        for (count first = 0, samples; first < a->counts[client]; first += samples) {
            samples = even_part(a->counts[client] - first, program->chunk);
            count row = client * a->samples + first;
            Pass p = {samples, first, w.slots[WEIGHTS], 0, 0, w.scratch};
            EACH(s, samples) put_sample(&w, s, a->x + (row + s) * inputs);
            if (a->keys) MOVE(uniform(a->keys[client], (first + s) * inputs + i) * 2 * radius - radius)
            EACH(step, a->steps) {
                run_forward(&w, p, 0);
                EACH(s, samples) {
                    const real *z = w.values[program->depth] + s * padded;
                    int is_right = wrong_log_odds(z, w.dy + s * padded, program->outputs, padded,
                                                  a->y[row + s]);
                    if (a->standing) a->standing[row + s] &= is_right;
                }
                run_backward(&w, p, 0, 1);
                if (a->moved) EACH(s, samples) {
                    uint8_t *restrict moved = a->moved + (row + s) * inputs;
                    const real *restrict g = w.dy + s * stride;
                    EACH(i, inputs) moved[i] |= (g[i] > 0) | (g[i] < 0);
                }
                MOVE(g[i] > 0 ? size : g[i] < 0 ? -size : 0)
            }
            EACH(s, samples)
                memcpy(a->points + (row + s) * inputs, w.values[0] + s * stride, inputs * sizeof(real));
        }
    }
    free(w.memory);
    return 0;
}
