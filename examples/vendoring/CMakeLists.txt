# hushcount build study.toml -o build/study && cmake -B build/cmake && cmake --build build/cmake
cmake_minimum_required(VERSION 3.13)
project(wearable C)

add_subdirectory(build/study study)
add_executable(wearable wearable.c)
target_link_libraries(wearable hushcount_study)
