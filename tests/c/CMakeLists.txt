# Every AREA/NAME.c is a program, bin/AREA/NAME; every libraries/NAME.c is lib/libNAME.so.
# AREA/cases.txt says how the programs are run. Configure through scripts/test.
cmake_minimum_required(VERSION 3.25)
project(cuota_tests C)
enable_testing()

get_filename_component(root ${CMAKE_SOURCE_DIR}/../.. ABSOLUTE)
set(CUDA_INCLUDE_DIR "" CACHE PATH "The folder of cuda.h and nvml.h")
find_program(PYTHON python3 REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The simulator stands in for the driver at link time only; the loader's path chooses at run time.
set(CMAKE_SKIP_RPATH ON)
link_directories(${root}/target/release/sim)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-O1 -Wall -Wextra -Werror -Wno-deprecated-declarations -pthread)
# Lazy binding lets a program start on a driver that lacks a function which it will not call.
add_link_options(-pthread -Wl,--as-needed -Wl,-z,lazy)
include_directories(support ${root}/include ${root}/crates/sim/include)
include_directories(SYSTEM ${CUDA_INCLUDE_DIR})

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} */*.c)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(support STATIC ${support_sources})
target_compile_options(support PRIVATE -Wa,-I${root}/crates/sim)
set_source_files_properties(support/kernels.c PROPERTIES
    OBJECT_DEPENDS ${root}/crates/sim/kernels.ptx)

foreach(source ${sources})
    get_filename_component(area ${source} DIRECTORY)
    get_filename_component(name ${source} NAME_WE)
    if(area STREQUAL libraries)
        add_library(${name} SHARED ${source})
        target_link_libraries(${name} dl)
        set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib)
    elseif(NOT area STREQUAL support)
        add_executable(${area}-${name} ${source})
        target_link_libraries(${area}-${name} support -lcuda dl m)
        set_target_properties(${area}-${name} PROPERTIES
            OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY bin/${area})
        target_link_options(${area}-${name} PRIVATE -Wl,--export-dynamic-symbol=while_loading)
    endif()
endforeach()

# Benchmarks that scripts/gpu-check runs too. -fPIC leaves their weak symbols to the preloaded shim.
foreach(name suspend turns)
    add_executable(${name} ${root}/bench/${name}.c)
    target_compile_options(${name} PRIVATE -fPIC)
    target_link_libraries(${name} -lcuda)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin/tools)
endforeach()

set(cases ${PYTHON} -m harness.cases)
file(GLOB case_lists CONFIGURE_DEPENDS */cases.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    ${case_lists} ${root}/tests/harness/cases.py ${root}/tests/harness/machine.py)
execute_process(COMMAND ${cases} WORKING_DIRECTORY ${root}/tests OUTPUT_VARIABLE runs
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" runs "${runs}")
foreach(run ${runs})
    add_test(NAME ${run} COMMAND ${cases} ${run} WORKING_DIRECTORY ${root}/tests)
    set_tests_properties(${run} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 150)
endforeach()
