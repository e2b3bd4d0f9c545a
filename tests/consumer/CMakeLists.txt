# A project of its own, which sets no C++ standard.
cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(coppice 0.1 REQUIRED)
add_executable(consumer main.cpp sum.cpp)
target_link_libraries(consumer PRIVATE coppice::compiled)  # which brings coppice::coppice
