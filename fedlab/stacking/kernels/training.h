/* Local training on the usual losses: all of a client's steps in one call. */

enum { CROSS_ENTROPY, SQUARED_ERROR };
enum { SGD, ADAM, NO_STEP };

typedef struct {
    count clients, steps, width;
    const real *x;
    const void *y;
    const int64_t *rows;   /* [clients][steps][width], in x and y */
    const int64_t *counts; /* [clients][steps]: the real samples of each batch */
    const uint64_t *keys;  /* [clients][steps][dropouts] */
    double *losses;        /* [clients]: the sum over all samples is added */
    const int64_t *shares; /* null, or [clients]: see `sum_and_restart` */
    FeatureTerm *term;     /* null, or added to each sample's loss */
    const void *const *arrays;
    const double *settings;
    count loss, optimizer;
    double rate, momentum, decay, pull, clip;
} Training;

/* A loss returns the samples' sum, and leaves `scale` times its slopes in `w->dy`. */
static double squared_error(Workspace *w, const real *y, const int64_t *rows, count samples,
                            real scale) {
    count padded = w->program->layers[w->program->depth - 1].outputs;
    double total = 0;
    memset(w->dy, 0, samples * padded * sizeof(real));
    EACH(s, samples) {
        real error = w->values[w->program->depth][s * padded] - y[rows[s]];
        w->dy[s * padded] = 2 * scale * error, total += error * error;
    }
    return total;
}

/* In three loops over the samples, so that none waits for the result of another. */
static double cross_entropy(Workspace *w, const int64_t *y, const int64_t *rows, count samples,
                            real scale) {
    count outputs = w->program->outputs, padded = w->program->layers[w->program->depth - 1].outputs;
    real *restrict slopes = w->dy;
    double total = 0, product = 1; /* of the sums, whose logarithm is then taken once */
    EACH(s, samples) {
        const real *restrict z = w->values[w->program->depth] + s * padded;
        count label = y[rows[s]];
        if (label < 0 || label >= outputs) return NAN;
        real top = z[0];
        EACH(i, outputs) top = z[i] > top ? z[i] : top;
        for (count i = 0; i < padded; i += LANES) for (int j = 0; j < LANES; j++)
            slopes[s * padded + i + j] = j < (int)(outputs - i) ? z[i + j] - top : -INFINITY;
        total += top - z[label];
    }
    EACH(i, samples * padded) slopes[i] = exponential(slopes[i]);
    EACH(s, samples) {
        vector *own = (vector *)(slopes + s * padded), sums = {0};
        EACH(i, padded / LANES) sums += own[i];
        real sum = sum_of_lanes(sums), share = scale / sum;
        EACH(i, padded / LANES) own[i] *= share;
        slopes[s * padded + y[rows[s]]] -= scale;
        if ((product *= sum) > 1e200) total += log(product), product = 1;
    }
    return total + log(product);
}

/* The same for the method's term, whose slopes go to `w->pulls`. */
static double term_and_slopes(Workspace *w, const Training *t, count client, const int64_t *rows,
                              count samples, real scale) {
    count layer = w->program->features, stride = w->program->layers[layer].inputs;
    double total = 0;
    memset(w->pulls, 0, samples * stride * sizeof(real));
    EACH(s, samples) {
        count label = ((const int64_t *)t->y)[rows[s]];
        if (label < 0 || label >= w->program->outputs) return NAN;
        real *slopes = w->pulls + s * stride;
        total += t->term(t->arrays, t->settings, client, label, w->program->feature_count,
                         w->values[layer] + s * stride, slopes);
        EACH(i, stride) slopes[i] *= scale;
    }
    return total;
}

#define EACH_TRAINED(p)                                                         \
    for (const Parameter *p = w->program->parameters;                           \
         p < w->program->parameters + w->program->parameter_count; p++)         \
        if (p->is_trained)
#define EACH_NUMBER(i) for (count i = p->place, end = i + p->span; i < end; i++)

/* Applies the method's terms to the gradient, clips it, and steps as torch.optim does. */
static void step(Workspace *w, const Training *t, count client) {
    real *restrict g = w->gradients, *restrict x = w->slots[WEIGHTS];
    real *restrict m = w->slots[MOMENTA], *restrict v = w->slots[VARIANCES];
    real rate = t->rate, momentum = t->momentum, decay = t->decay, pull = t->pull, scale = 1;
    double squares = 0;
    EACH_TRAINED(p) {
        if (p->stacks[SUMS]) EACH_NUMBER(i) w->slots[SUMS][i] += g[i];
        if (p->stacks[SLOPES]) EACH_NUMBER(i) g[i] += w->slots[SLOPES][i];
        if (p->stacks[ANCHORS]) EACH_NUMBER(i) g[i] += pull * (x[i] - w->slots[ANCHORS][i]);
        if (t->clip) {
            vector sums = {0};
            for (count i = p->place; i < p->place + p->span; i += LANES)
                sums += *(vector *)(g + i) * *(vector *)(g + i);
            squares += sum_of_lanes(sums);
        }
    }
    if (t->clip) scale = t->clip / (sqrt(squares) + 1e-6), scale = scale > 1 ? 1 : scale;
    EACH_TRAINED(p) {
        if (t->optimizer == ADAM) {
            double steps = ++p->steps[client];
            real size = t->rate / (1 - pow(0.9, steps)), unbias = 1 / sqrt(1 - pow(0.999, steps));
            EACH_NUMBER(i) {
                real slope = scale * g[i] + decay * x[i];
                m[i] += (real)0.1 * (slope - m[i]);
                v[i] = (real)0.999 * v[i] + (real)0.001 * slope * slope;
                x[i] -= size * m[i] / (sqrt(v[i]) * unbias + (real)1e-8);
            }
        } else if (t->optimizer == SGD && momentum) {
            EACH_NUMBER(i) x[i] -= rate * (m[i] = momentum * m[i] + scale * g[i] + decay * x[i]);
        } else if (t->optimizer == SGD) {
            EACH_NUMBER(i) x[i] -= rate * (scale * g[i] + decay * x[i]);
        }
    }
}

static int has_diverged(const Workspace *w, int slot) {
    int found = 0;
    EACH(i, w->program->size) found |= w->slots[slot][i] * 0 != 0;
    return found;
}

/* Where only the clients' mean is wanted, no client's weights leave the cache. Its change is added
 * to CHANGES, as `sum_changes` would add it, and the next client begins from STARTS again. */
static void sum_and_restart(Workspace *w, real share) {
    real *restrict x = w->slots[WEIGHTS], *restrict sums = w->slots[CHANGES];
    const real *restrict start = w->slots[STARTS];
    EACH_TRAINED(p) {
        EACH_NUMBER(i) sums[i] += share * (x[i] - start[i]), x[i] = start[i];
        for (int slot = MOMENTA; slot <= VARIANCES; slot++)
            if (p->stacks[slot]) memset(w->slots[slot] + p->place, 0, p->span * sizeof(real));
    }
}

/* Takes all of each client's steps before it turns to the next client. */
int train(const Program *program, const Training *t) {
    /* Plain SGD adds each product straight onto the weights, and forms no gradient. */
    int is_fused = t->optimizer == SGD && !t->momentum && !t->clip && t->width <= program->chunk;
    EACH(i, program->parameter_count) for (int slot = SUMS; slot <= SLOPES; slot++)
        is_fused &= !program->parameters[i].stacks[slot];
    is_fused &= t->rate * t->decay < 1; /* or `keep` could be 0, which means to overwrite */
    real *pulls = 0;
    count features = program->chunk * program->layers[program->features].inputs;
    if (t->term && !(pulls = malloc(features * sizeof(real)))) return 1;
    Workspace w = {0};
    EACH_CLIENT(t->clients) {
        /* 0 * infinity leaves NaN in the padding, which must not reach the next client. */
        if (!w.memory || (!t->shares && has_diverged(&w, WEIGHTS))) {
            free(w.memory);
            if (!prepare(&w, program, !is_fused)) return free(pulls), 1;
            w.pulls = pulls;
        }
        load(&w, client);
        for (count batch = client * t->steps; batch < (client + 1) * t->steps; batch++) {
            count samples = t->counts[batch];
            const uint64_t *keys = t->keys + batch * program->dropouts;
            for (count first = 0, size; first < samples; first += size) {
                size = even_part(samples - first, program->chunk);
                const int64_t *rows = t->rows + batch * t->width + first;
                Pass p = {size, first, w.slots[WEIGHTS], w.gradients, first > 0, w.scratch};
                if (is_fused) p.gradients = p.weights, p.keep = 1 - t->rate * t->decay;
                EACH(s, size) put_sample(&w, s, t->x + rows[s] * program->inputs);
                run_forward(&w, p, keys);
                real scale = (is_fused ? -t->rate : 1) / samples;
                t->losses[client] += t->loss == SQUARED_ERROR ? squared_error(&w, t->y, rows, size, scale)
                                                              : cross_entropy(&w, t->y, rows, size, scale);
                if (t->term) t->losses[client] += term_and_slopes(&w, t, client, rows, size, scale);
                run_backward(&w, p, keys, 0);
            }
            if (samples && !is_fused) step(&w, t, client);
        }
        if (t->shares) sum_and_restart(&w, t->shares[client]);
        else for (int slot = t->optimizer == NO_STEP ? SUMS : WEIGHTS; slot <= SUMS; slot++)
            store(&w, client, slot, w.slots[slot]);
    }
    if (t->shares) store(&w, 0, CHANGES, w.slots[CHANGES]);
    if (t->shares && has_diverged(&w, CHANGES)) t->losses[0] = NAN;
    free(pulls), free(w.memory);
    return 0;
}
