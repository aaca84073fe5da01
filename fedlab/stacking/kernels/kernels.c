/* What Python calls. Each function serves a stack of clients in one thread, and returns 1 if
 * memory ran out. Compile with -DREAL=float or -DREAL=double. */
#include "chain.h"
#include "training.h"
#include "attack.h"

count lanes(void) { return LANES; }

/* Without `dy`, the outputs `y`. With it, the gradients: of the weights into the slot SUMS, and of
 * the inputs into `dx` unless that is null. Tensors are [clients][samples][numbers]. */
int differentiate(const Program *program, count clients, count samples, const real *x,
                  const uint64_t *keys, real *y, const real *dy, real *dx) {
    Workspace w;
    int trains = dy && program->first_trained < program->depth;
    if (!prepare(&w, program, trains)) return 1;
    count inputs = program->inputs, padded_inputs = program->layers[0].inputs;
    count outputs = program->outputs, padded = program->layers[program->depth - 1].outputs;
    EACH_CLIENT(clients) {
        const uint64_t *own_keys = keys + client * program->dropouts;
        load(&w, client);
        for (count first = 0, size; first < samples; first += size) {
            size = even_part(samples - first, program->chunk);
            count row = client * samples + first;
            Pass p = {size, first, w.slots[WEIGHTS], trains ? w.gradients : 0, first > 0, w.scratch};
            EACH(s, size) put_sample(&w, s, x + (row + s) * inputs);
            run_forward(&w, p, own_keys);
            if (!dy) {
                EACH(s, size) memcpy(y + (row + s) * outputs, w.values[program->depth] + s * padded,
                                     outputs * sizeof(real));
                continue;
            }
            EACH(s, size) EACH(i, padded)
                w.dy[s * padded + i] = i < outputs ? dy[(row + s) * outputs + i] : 0;
            run_backward(&w, p, own_keys, dx != 0);
            if (dx) EACH(s, size)
                memcpy(dx + (row + s) * inputs, w.dy + s * padded_inputs, inputs * sizeof(real));
        }
        if (trains) store(&w, client, SUMS, w.gradients);
    }
    free(w.memory);
    return 0;
}

/* sums = the sum over the clients of weights[client] * (values[client] - start). */
int sum_changes(count clients, count size, const real *restrict values, const real *restrict start,
                const real *restrict weights, real *restrict sums) {
    for (count first = 0; first < size; first += 4096) {
        count last = least(size, first + 4096);
        for (count i = first; i < last; i++) sums[i] = 0;
        EACH(client, clients) for (count i = first; i < last; i++)
            sums[i] += weights[client] * (values[client * size + i] - start[i]);
    }
    return 0;
}
