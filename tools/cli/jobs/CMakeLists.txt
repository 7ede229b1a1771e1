# Header-only, because the shared library would exchange streams and exceptions with another libstdc++.
find_path(WEIR_TOML_INCLUDE_DIR toml++/toml.h REQUIRED DOC "toml++ (Debian: libtomlplusplus-dev)")

add_executable(weir_cli_jobs config.cpp enqueue.cpp jobs.cpp job_support_linked.cpp run.cpp)
weir_target(weir_cli_jobs)
weir_link_static_libstdcxx(weir_cli_jobs)
target_include_directories(weir_cli_jobs SYSTEM PRIVATE ${WEIR_TOML_INCLUDE_DIR})
set_target_properties(weir_cli_jobs PROPERTIES OUTPUT_NAME weir-jobs)
target_compile_options(weir_cli_jobs PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(weir_cli_jobs PRIVATE weir_cli_queues weir::jobs)
add_dependencies(weir_cli weir_cli_jobs)
