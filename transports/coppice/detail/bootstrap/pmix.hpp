// PMIx, which Open MPI's mpirun and Slurm's --mpi=pmix offer. Nothing links to its library.
#pragma once

#include <coppice/detail/bootstrap/pmi.hpp>
#include <coppice/detail/fabric/library.hpp>
#include <coppice/detail/io/backoff.hpp>
#include <coppice/error.hpp>

#if !defined(COPPICE_WITHOUT_PMIX) && __has_include(<pmix.h>)
#define COPPICE_DETAIL_PMIX
#include <pmix.h>
#endif

#include <atomic>
#include <cstdlib>
#include <string>
#include <string_view>

namespace coppice::detail::bootstrap {

#ifdef COPPICE_DETAIL_PMIX

/// The library has a thread for as long as this lives. Throws `unsupported` if it is not there.
class pmix_client {
 public:
  pmix_client() { check(api_.PMIx_Init(&me_, nullptr, 0), "start"); }

  pmix_client(const pmix_client&) = delete;
  pmix_client& operator=(const pmix_client&) = delete;
  ~pmix_client() { api_.PMIx_Finalize(nullptr, 0); }

  int job_size() const {
    const fetched size(*this, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32);
    return static_cast<int>(size.value->data.uint32);
  }

  /// Every rank calls it once, and gets rank 0's text.
  std::string broadcast(int rank, std::string text, instant deadline) {
    if (rank == 0) {
      pmix_value_t value{};
      value.type = PMIX_STRING;
      value.data.string = text.data();
      check(api_.PMIx_Put(PMIX_GLOBAL, key_of(key_at_launcher).key, &value), "take a value");
    }
    check(api_.PMIx_Commit(), "take a value");
    fence(deadline);
    const fetched first(*this, 0, key_at_launcher, PMIX_STRING);
    return first.value->data.string;
  }

 private:
  struct functions {
    loaded_library library = [] {
      const signal_keeper signals;
      return loaded_library("libpmix.so.2");
    }();
    COPPICE_DETAIL_IMPORT(PMIx_Init);
    COPPICE_DETAIL_IMPORT(PMIx_Finalize);
    COPPICE_DETAIL_IMPORT(PMIx_Put);
    COPPICE_DETAIL_IMPORT(PMIx_Commit);
    COPPICE_DETAIL_IMPORT(PMIx_Fence_nb);
    COPPICE_DETAIL_IMPORT(PMIx_Get);
    COPPICE_DETAIL_IMPORT(PMIx_Error_string);
  };

  struct fetched {
    fetched(const pmix_client& from, pmix_rank_t rank, const char* key, pmix_data_type_t type) {
      pmix_proc_t owner = from.me_;
      owner.rank = rank;
      from.check(from.api_.PMIx_Get(&owner, key_of(key).key, nullptr, 0, &value), "give a value");
      if (value->type != type) fail(errc::protocol, {"PMIx gave ", key, " another type"});
    }

    fetched(const fetched&) = delete;
    fetched& operator=(const fetched&) = delete;

    ~fetched() {
      if (value->type == PMIX_STRING) std::free(value->data.string);
      std::free(value);
    }

    pmix_value_t* value = nullptr;
  };

  static pmix_info_t key_of(std::string_view name) {
    pmix_info_t info{};
    name.copy(info.key, sizeof info.key - 1);
    return info;
  }

  void fence(instant deadline) {
    collect_.value.type = PMIX_BOOL;
    collect_.value.data.flag = true;
    const auto note = [](pmix_status_t result, void* fenced) {
      *static_cast<std::atomic<pmix_status_t>*>(fenced) = result;
    };
    const pmix_status_t begun = api_.PMIx_Fence_nb(nullptr, 0, &collect_, 1, note, &fenced_);
    if (begun == PMIX_OPERATION_SUCCEEDED) return;
    check(begun, "begin a barrier");
    for (io::backoff pause; fenced_ == pending;) {
      if (!pause.sleep(deadline)) fail_at_launchers_barrier();
    }
    check(fenced_, "finish a barrier");
  }

  void check(pmix_status_t result, const char* what) const {
    if (result != PMIX_SUCCESS)
      fail(errc::system,
           {"the launcher's PMIx cannot ", what, ": ", api_.PMIx_Error_string(result)});
  }

  static constexpr pmix_status_t pending = 1;  // errors are negative

  functions api_;
  pmix_proc_t me_{};
  // The library's thread may use these after a barrier has timed out.
  pmix_info_t collect_ = key_of(PMIX_COLLECT_DATA);
  std::atomic<pmix_status_t> fenced_ = pending;
};

#else

class pmix_client {
 public:
  pmix_client() { refuse(); }
  static int job_size() { refuse(); }
  static std::string broadcast(int /*rank*/, const std::string& /*text*/, instant /*deadline*/) {
    refuse();
  }

 private:
  static constexpr const char* cause = "this program was built without the headers of PMIx";
  [[noreturn]] static void refuse() { fail(errc::unsupported, {cause}); }
};

#endif

}  // namespace coppice::detail::bootstrap
