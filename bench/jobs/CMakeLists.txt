add_executable(jobs_bench jobs_bench.cpp)
weir_target(jobs_bench)
target_compile_options(jobs_bench PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(jobs_bench PRIVATE weir::jobs)
