#pragma once

#include "python/convert.hpp"
#include "weir/jobs/job.hpp"

namespace weir::python {

/// A class of the module `weir._job_types`.
py::object get_job_type(const char* name);

/// From seconds or a `timedelta`. None is zero.
jobs::Duration to_duration(py::handle value, const char* parameter);

}  // namespace weir::python
