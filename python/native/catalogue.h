// What Python may ask about a variant. The answers all come from the library's catalogue.
#pragma once

#include <nanobind/nanobind.h>

namespace tacet::python {

void bind_catalogue(nanobind::module_& module);

}  // namespace tacet::python
