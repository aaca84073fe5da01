/* RFL's term on one sample's features z. rfl.py has the same in torch, and the equations. */
#include <tgmath.h>

#include "term.h"

FeatureTerm term;
#define LEAST ((real)1e-4) /* a literal's truth stays this far from 0 and from 1 */

double term(const void *const *arrays, const double *settings, count client, count label,
            count width, const real *z, real *slopes) {
    count classes = settings[0], rules = settings[1];
    real weight = settings[2], pull = settings[3], sharpness = 1 / settings[4];
    const real *gamma = (const real *)arrays[0] + client * 2 * width, *beta = gamma + width;
    const int64_t *sizes = (const int64_t *)arrays[1] + client * classes; /* each class's rules */
    const int64_t *owners = (const int64_t *)arrays[2] + client * rules;  /* -1 for padding */
    const uint8_t *is_or = (const uint8_t *)arrays[3] + client * rules;
    /* Rule r holds literals[starts[r]] up to starts[r + 1]. An OR's are negated. */
    const int64_t *starts = (const int64_t *)arrays[4] + client * rules, *literals = arrays[5];

    if (!sizes[label]) return 0;

    real mean = 0, variance = 0, normal[width];
    EACH(j, width) mean += z[j] / width;
    EACH(j, width) variance += (z[j] - mean) * (z[j] - mean) / width;
    real inverse = 1 / sqrt(variance + (real)1e-5);

    /* Each literal's log-truth, that one's derivative by the margin, and the loss's by it. */
    real logs[2 * width], by_margin[2 * width], by_log[2 * width];
    EACH(j, width) {
        normal[j] = (z[j] - mean) * inverse;
        real margin = (normal[j] * gamma[j] + beta[j]) * sharpness, odds = exp(-fabs(margin));
        real larger = 1 / (1 + odds), smaller = odds * larger;
        int is_clamped = smaller < LEAST;
        count likely = margin > 0 ? j : j + width, other = margin > 0 ? j + width : j;
        logs[likely] = log(is_clamped ? 1 - LEAST : larger);
        logs[other] = is_clamped ? log(LEAST) : logs[likely] - fabs(margin);
        real sign = is_clamped ? 0 : margin > 0 ? sharpness : -sharpness;
        by_margin[likely] = sign * smaller, by_margin[other] = -sign * larger;
        by_log[j] = by_log[j + width] = 0;
    }

    real scores[classes], by_sum[rules], top = -INFINITY, total = 0;
    EACH(c, classes) scores[c] = 0;
    EACH(r, rules) if (owners[r] >= 0) {
        real sum = 0;
        for (count i = starts[r]; i < starts[r + 1]; i++) sum += logs[literals[i]];
        by_sum[r] = 1;
        if (is_or[r]) {
            real any = (real)1e-6 - expm1(sum);
            by_sum[r] = -exp(sum) / any, sum = log(any);
        }
        scores[owners[r]] += sum / sizes[owners[r]];
    }
    EACH(c, classes) if (sizes[c] && scores[c] > top) top = scores[c];
    real own = scores[label];
    EACH(c, classes) if (sizes[c]) total += scores[c] = exp(scores[c] - top);

    EACH(r, rules) if (owners[r] >= 0) {
        real by_score = scores[owners[r]] / total - (owners[r] == label) * (1 + pull);
        real share = weight * by_score * by_sum[r] / sizes[owners[r]];
        for (count i = starts[r]; i < starts[r + 1]; i++) by_log[literals[i]] += share;
    }
    real plain = 0, along = 0; /* back through the layer norm */
    EACH(j, width) {
        slopes[j] = gamma[j] * (by_log[j] * by_margin[j] + by_log[j + width] * by_margin[j + width]);
        plain += slopes[j] / width, along += slopes[j] * normal[j] / width;
    }
    EACH(j, width) slopes[j] = (slopes[j] - plain - normal[j] * along) * inverse;
    return weight * (log(total) + top - (1 + pull) * own);
}
