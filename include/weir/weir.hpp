#pragma once

#include "weir/consumer.hpp"
#include "weir/dispatcher.hpp"
#include "weir/error.hpp"
#include "weir/info.hpp"
#include "weir/message.hpp"
#include "weir/options.hpp"
#include "weir/outcome.hpp"
#include "weir/producer.hpp"
#include "weir/queue.hpp"
#include "weir/stage.hpp"
