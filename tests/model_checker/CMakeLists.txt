find_package(Boost CONFIG REQUIRED COMPONENTS context)

# The library's own sources, compiled again with seam/weir/detail/atomic.hpp in place of the real one.
# An object library, so that the table of access sites includes the files that nothing calls.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB protocol CONFIGURE_DEPENDS ${src}/format/*.cpp ${src}/protocol/*.cpp)
add_library(weir_modeled OBJECT ${protocol} ${src}/queue/outcome.cpp ${src}/base/error.cpp
  ${src}/dispatch/backlog.cpp ${src}/dispatch/broadcast.cpp ${src}/dispatch/demand.cpp
  ${src}/dispatch/label_index.cpp ${src}/base/hash.cpp
  ${src}/dispatch/partition.cpp ${src}/dispatch/ranking.cpp ${src}/dispatch/scoped.cpp)
weir_target(weir_modeled)
target_include_directories(weir_modeled PUBLIC seam ${src} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(weir_modeled SYSTEM PRIVATE ${WEIR_XXHASH_INCLUDE_DIR})
# Sanitizers cannot follow stacks that are switched and abandoned. The table of access sites needs
# source locations to be link-time constants, which takes optimization and fixed addresses.
target_compile_options(weir_modeled PUBLIC -O2 -fno-sanitize=all -fno-pie)
target_link_options(weir_modeled PUBLIC -fno-sanitize=all -no-pie)

add_library(weir_model_machine STATIC access_site.cpp fiber_stacks.cpp machine.cpp machine_access.cpp
  memory_model.cpp order_checker.cpp schedule.cpp)
weir_target(weir_model_machine)
target_link_libraries(weir_model_machine PUBLIC weir_modeled PRIVATE Boost::context)

file(GLOB scenarios CONFIGURE_DEPENDS scenarios_*.cpp)
add_executable(weir_explore ${scenarios} actors.cpp actors_consumer.cpp leak_check.cpp main.cpp
  mutant_search.cpp mutation_test.cpp oracle_drop.cpp oracle_info.cpp oracle_lease.cpp
  oracle_pop.cpp oracle_push.cpp oracle_retry.cpp search.cpp simulation.cpp simulation_layout.cpp)
weir_target(weir_explore)
target_link_libraries(weir_explore PRIVATE weir_model_machine weir_modeled)
target_compile_definitions(weir_explore PRIVATE WEIR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# A sanitizer build would only repeat these, because the model checker is not instrumented.
if(NOT WEIR_SANITIZE)
  add_test(NAME ModelChecker.KillOrPauseAtAnyStepIsSafe COMMAND weir_explore exhaust 1 all kp)
  add_test(NAME ModelChecker.AnyTwoDeviationsAreSafe COMMAND weir_explore exhaust 2 tiny)
  add_test(NAME ModelChecker.RandomSchedulesAreSafe COMMAND weir_explore sample 2500)
  add_test(NAME ModelChecker.EveryAccessIsReachedAndEveryMutantDetected COMMAND weir_explore mutate 200000)
  set(stale_loads weir_explore exhaust 8 tiny-exclusive-ring s)
  add_test(NAME ModelChecker.ExclusiveRingRevocationLosesNoItem COMMAND ${stale_loads})
  add_test(NAME ModelChecker.ExclusiveRingReleaseStoreLosesAnItem
    COMMAND ${stale_loads} release:store:seq_cst:exclusive_ring+0:1)
  set_tests_properties(ModelChecker.ExclusiveRingReleaseStoreLosesAnItem PROPERTIES
    PASS_REGULAR_EXPRESSION "FAILED an item is lost after its push returned ok")
endif()
