// The outside headers that ofi/ and ucx/ need. Nothing links to either library.
#pragma once

#if !defined(COPPICE_WITHOUT_OFI) && __has_include(<rdma/fi_tagged.h>)
#define COPPICE_DETAIL_OFI
#pragma push_macro("count_of")  // libfabric takes this common name for a macro
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#undef count_of
#pragma pop_macro("count_of")
#endif

#if !defined(COPPICE_WITHOUT_UCX) && __has_include(<ucp/api/ucp.h>)
#include <ucp/api/ucp.h>
#if UCP_API_MAJOR > 1 || UCP_API_MINOR >= 12
#define COPPICE_DETAIL_UCX
#endif
#endif

#include <arpa/inet.h>
#include <dlfcn.h>
#include <glob.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
