/* What a method includes to add a term on the features to the compiled loss. */
#include <stdint.h>

typedef REAL real;
typedef int64_t count;
#define EACH(i, n) for (count i = 0; i < (n); i++)

/* Returns one sample's term, and writes its derivative by each of the `width` features.
 * `slopes` arrives as zeros, and `client` is the row of the sample's client in its stack.
 * `arrays` and `settings` are those of the method's FeatureTerm, in its order. */
typedef double FeatureTerm(const void *const *arrays, const double *settings, count client,
                           count label, count width, const real *features, real *slopes);
