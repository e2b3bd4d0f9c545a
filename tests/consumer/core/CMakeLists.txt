cmake_minimum_required(VERSION 3.19)
project(planner CXX)

foreach(request "99" "0.0.1;EXACT" "0.0.1...<0.1" "COMPONENTS;nonsense")
  find_package(coppice ${request} QUIET)
  if(coppice_FOUND)
    message(FATAL_ERROR "coppice was found, though the request was ${request}")
  endif()
endforeach()

find_package(coppice 0.1...<99 REQUIRED COMPONENTS core)
add_executable(planner planner.cpp)
target_link_libraries(planner PRIVATE coppice::core)
