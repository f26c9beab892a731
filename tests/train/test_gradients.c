/* The example model's hand-written backward pass, against finite differences. */
#include "model.h"
#include "testing.h"

#include <math.h>

#define VOCAB 11
#define SAMPLES 3
#define LENGTH 6

typedef struct fixture {
    rw_comm *comm;
    rw_mesh *mesh;
    model network;
    int32_t tokens[SAMPLES * (LENGTH + 1)];
    float *gradient, *unused;
    uint64_t seed;
} fixture;

static float random_between(fixture *f, float limit)
{
    return limit * ((float)(testing_random(&f->seed) >> 40) / (float)(1 << 23) - 1);
}

static void set_up(fixture *f, double dropout)
{
    *f = (fixture){.seed = 5};
    assert_ok(rw_comm_create_single(&f->comm));
    assert_ok(rw_mesh_create((rw_mesh_axis[]){{"tp", 1}}, 1, &f->mesh));
    model_config config = {VOCAB, 16, 2, SAMPLES, LENGTH, dropout};
    assert_ok(model_create(&f->network, config, f->mesh, 0, f->comm, rw_key_from_seed(1)));
    /* Some parameters start at zero, where a wrong term would vanish with the right one. */
    for (size_t i = 0; i < f->network.weight_count; i++)
        f->network.weights[i] += random_between(f, 0.15F);
    for (size_t i = 0; i < sizeof f->tokens / sizeof *f->tokens; i++)
        f->tokens[i] = (int32_t)(testing_random(&f->seed) % VOCAB);
    f->gradient = test_calloc(f->network.weight_count, sizeof(float));
    f->unused = test_calloc(f->network.weight_count, sizeof(float));
}

static void tear_down(fixture *f)
{
    test_free(f->gradient);
    test_free(f->unused);
    model_destroy(&f->network);
    rw_mesh_destroy(f->mesh);
    rw_comm_destroy(f->comm);
}

static double loss_and_gradient(fixture *f, float *gradient)
{
    double loss = NAN;
    assert_ok(model_differentiate(&f->network, f->tokens, rw_key_from_seed(2), 1.0F / (SAMPLES * LENGTH),
                                  &loss, gradient));
    return loss;
}

static double central_difference(fixture *f, size_t index)
{
    float *weight = &f->network.weights[index], kept = *weight, above = kept + 0.004F, below = kept - 0.004F;
    *weight = above;
    double rise = loss_and_gradient(f, f->unused);
    *weight = below;
    rise -= loss_and_gradient(f, f->unused);
    *weight = kept;
    return rise / (above - below);
}

static void check_every_weight(double dropout)
{
    fixture f;
    set_up(&f, dropout);
    loss_and_gradient(&f, f.gradient);
    for (const parameter *p = f.network.parameters; p < f.network.parameters + f.network.parameter_count;
         p++) {
        double error = 0, size = 0;
        for (size_t i = p->offset; i < p->offset + p->count; i++) {
            double expected = central_difference(&f, i);
            error += pow(f.gradient[i] - expected, 2);
            size += pow(expected, 2);
        }
        if (!(size > 1e-6 && sqrt(error / size) < 0.005))
            fail_msg("%s: the gradient's norm is %g, and its error's %g", p->name, sqrt(size), sqrt(error));
    }
    tear_down(&f);
}

TEST(gradients_equal_finite_differences)
{
    check_every_weight(0);
}

TEST(gradients_equal_finite_differences_under_dropout)
{
    check_every_weight(0.3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_equal_finite_differences),
        cmocka_unit_test(gradients_equal_finite_differences_under_dropout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
