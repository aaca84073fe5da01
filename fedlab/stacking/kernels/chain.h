/* A chain of layers for one client at a time, with its weights and activations in the cache. */
#include <stdlib.h>

#include "layers.h"
#include "pooled.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#endif

/* All that a client has of a parameter's shape. */
enum { WEIGHTS, MOMENTA, VARIANCES, SUMS, ANCHORS, SLOPES, STARTS, CHANGES, SLOTS };

typedef struct {
    count place, span;     /* in a flat vector of all parameters, with their padding */
    count runs, run;       /* torch's numbers lie in runs of this length, ... */
    const int32_t *starts; /* ... which begin at these places of the span */
    count is_trained;
    real *stacks[SLOTS];   /* each null, or a tensor of all clients */
    count strides[SLOTS];  /* from one client to the next */
    int64_t *steps;        /* Adam's, for each client */
} Parameter;

typedef struct {
    const Layer *layers;
    const Parameter *parameters;
    count depth, parameter_count, dropouts;
    count inputs, outputs; /* of one sample, without padding */
    count size, scratch;   /* of the flat vector, and of what `spread` needs */
    count chunk;           /* the most samples in one pass */
    count first_trained;   /* no earlier layer needs a gradient */
    count features, feature_count; /* the layer whose first few inputs they are */
    count part, parts;     /* this thread serves the clients part, part + parts, ... */
} Program;

#define EACH_CLIENT(clients) \
    for (count client = program->part; client < (clients); client += program->parts)

typedef struct {
    const Program *program;
    real *slots[SLOTS], *gradients, *scratch;
    real *dy, *dx;  /* the gradients at one layer's outputs and inputs */
    real *pulls;    /* null, or a further gradient at the features */
    real **values;  /* each layer's inputs, and at last the outputs */
    void *memory;
    int is_loaded;  /* with what all clients share */
} Workspace;

/* Whole cache lines, with a gap in which a sanitizer would see an overrun. */
INLINE count whole_lines(count numbers) { return (numbers + 31) / 16 * 16; }

/* Returns whether there was memory for it. Free `memory` afterwards. */
static int prepare(Workspace *w, const Program *program, int needs_gradients) {
    count depth = program->depth, chunk = program->chunk, widest = program->layers[0].inputs;
    count sizes[SLOTS + 5 + depth], total = 0, *values = sizes + SLOTS + 4;
    values[0] = chunk * widest + LANES; /* a segment of pooled.h may reach past the last input */
    EACH(i, depth) {
        values[i + 1] = chunk * program->layers[i].outputs + LANES;
        if (program->layers[i].outputs > widest) widest = program->layers[i].outputs;
    }
    EACH(slot, SLOTS) {
        sizes[slot] = slot == WEIGHTS ? program->size : 0;
        EACH(i, program->parameter_count)
            if (program->parameters[i].stacks[slot]) sizes[slot] = program->size;
    }
    sizes[SLOTS] = needs_gradients * program->size;
    sizes[SLOTS + 1] = program->scratch;
    sizes[SLOTS + 2] = sizes[SLOTS + 3] = chunk * widest + LANES;
    EACH(i, SLOTS + 5 + depth) total += whole_lines(sizes[i]);
    count table = (SLOTS + 5 + depth) * sizeof(real *);
    real **parts = calloc(table + 64 + total * sizeof(real), 1);
    if (!parts) return 0;
    real *next = (real *)(((uintptr_t)parts + table + 63) / 64 * 64);
    EACH(i, SLOTS + 5 + depth) {
        parts[i] = next, next += whole_lines(sizes[i]);
        ASAN_POISON_MEMORY_REGION(parts[i] + sizes[i], (next - parts[i] - sizes[i]) * sizeof(real));
    }
    real **rest = parts + SLOTS;
    *w = (Workspace){program, {0}, rest[0], rest[1], rest[2], rest[3], 0, rest + 4, parts, 0};
    EACH(slot, SLOTS) w->slots[slot] = parts[slot];
    return 1;
}

INLINE void exchange(const Parameter *p, real *flat, real *theirs, int inwards) {
    flat += p->place;
    if (p->run == 1) EACH(i, p->runs) {
        if (inwards) flat[p->starts[i]] = theirs[i];
        else theirs[i] = flat[p->starts[i]];
    }
    else EACH(i, p->runs) {
        real *ours = flat + p->starts[i], *own = theirs + i * p->run;
        memcpy(inwards ? ours : own, inwards ? own : ours, p->run * sizeof(real));
    }
}

/* Copies a client's tensors in. What all clients share is copied for the first alone. */
static void load(Workspace *w, count client) {
    EACH(i, w->program->parameter_count) EACH(slot, STARTS) {
        const Parameter *p = w->program->parameters + i;
        if (p->stacks[slot] && (!w->is_loaded || p->strides[slot]))
            exchange(p, w->slots[slot], p->stacks[slot] + client * p->strides[slot], 1);
    }
    if (!w->is_loaded && w->program->parameters->stacks[STARTS])
        memcpy(w->slots[STARTS], w->slots[WEIGHTS], w->program->size * sizeof(real));
    w->is_loaded = 1;
}

static void store(Workspace *w, count client, int slot, real *flat) {
    EACH(i, w->program->parameter_count) {
        const Parameter *p = w->program->parameters + i;
        if (p->is_trained && p->stacks[slot])
            exchange(p, flat, p->stacks[slot] + client * p->strides[slot], 0);
    }
}

INLINE void put_sample(Workspace *w, count place, const real *sample) {
    real *inputs = w->values[0] + place * w->program->layers[0].inputs;
    memcpy(inputs, sample, w->program->inputs * sizeof(real));
}

/* `keys` has one for each dropout. */
static void run_forward(Workspace *w, Pass p, const uint64_t *keys) {
    EACH(i, w->program->depth) {
        const Layer *l = w->program->layers + i;
        if (l->kind == DROPOUT) p.key = *keys++;
        forward(l, p, w->values[i], w->values[i + 1]);
    }
}

/* Takes the gradient at the outputs from `w->dy`, and with `to_inputs` leaves theirs in it. */
static void run_backward(Workspace *w, Pass p, const uint64_t *keys, int to_inputs) {
    count lowest = to_inputs ? 0 : w->program->first_trained, dropouts = w->program->dropouts;
    for (count i = w->program->depth - 1; i >= lowest; i--) {
        const Layer *l = w->program->layers + i;
        real *dy = w->dy;
        if (l->kind == DROPOUT) p.key = keys[--dropouts];
        int is_pooled = i > lowest && l[-1].segments;
        if (is_pooled) i--, l--;
        real *dx = to_inputs || i > lowest ? w->dx : 0;
        if (is_pooled) pooled_backward(l, p, w->values + i, dy, dx);
        else if (l->kind == DENSE) dense_backward(l, p, w->values[i], dy, dx);
        else {
            if (dx) backward(l, p, w->values[i], w->values[i + 1], dy, dx);
            if (p.gradients && l->kind == CONVOLUTION) accumulate(l, p, w->values[i], dy);
        }
        w->dy = w->dx, w->dx = dy;
        if (w->pulls && i == w->program->features)
            EACH(n, p.samples * l->inputs) w->dy[n] += w->pulls[n];
    }
}
