/* FedProto's term: weight * mean((z - prototype_y)^2), if class y has a prototype. */
#include "term.h"

FeatureTerm term;

double term(const void *const *arrays, const double *settings, count client, count label,
            count width, const real *z, real *slopes) {
    const uint8_t *known = arrays[0]; /* [clients][classes] */
    const real *prototypes = arrays[1];
    count place = client * (count)settings[0] + label;
    real share = known[place] * settings[1] / width, total = 0;
    EACH(j, width) {
        real gap = z[j] - prototypes[place * width + j];
        total += share * gap * gap, slopes[j] = 2 * share * gap;
    }
    return total;
}
