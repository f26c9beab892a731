#include <rankwise/rankwise.h>

#include <iostream>
#include <memory>
#include <string>

int main()
{
    constexpr rw_sampler_options defaults = RW_SAMPLER_OPTIONS_INIT;
    static_assert(defaults.struct_size == sizeof defaults && defaults.dp_size == 1 && defaults.start == 0);

    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    rw_comm *created;
    if (rw_comm_create(&options, &created) != RW_OK) {
        std::cerr << rw_last_error() << '\n';
        return 1;
    }
    std::unique_ptr<rw_comm, decltype(&rw_comm_destroy)> comm(created, rw_comm_destroy);
    // MPICH turns buffering off, and the pieces of two ranks' lines could mix.
    std::cout << std::string(rw_version()) + " on " + std::to_string(rw_comm_size(comm.get())) + '\n';
}
