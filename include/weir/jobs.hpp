#pragma once

// Durable jobs. Link weir::jobs.

#include "weir/jobs/job.hpp"
#include "weir/jobs/processor.hpp"
#include "weir/jobs/schedule.hpp"
#include "weir/jobs/store.hpp"
#include "weir/jobs/worker.hpp"
