#include <infiniband/verbs.h>

#include <iostream>
#include <verbshare.hpp>

int main() {
    const verbshare::Td td = verbshare::Lease::open().alloc_td();
    std::cout << "a TD on " << ibv_get_device_name(td->pd->context->device) << '\n';
}
