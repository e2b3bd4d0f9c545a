// All that is derived from a job's key, or from a gateway's keys.
#pragma once

#include <coppice/error.hpp>

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::io {

/// Frees any of OpenSSL's objects that are used here.
struct openssl_free {
  void operator()(SSL* object) const { SSL_free(object); }
  void operator()(EVP_PKEY_CTX* object) const { EVP_PKEY_CTX_free(object); }
  void operator()(SSL_CTX* object) const { SSL_CTX_free(object); }
  void operator()(BIO_METHOD* object) const { BIO_meth_free(object); }
  void operator()(EVP_CIPHER_CTX* object) const { EVP_CIPHER_CTX_free(object); }
};

template <class T>
using openssl_ptr = std::unique_ptr<T, openssl_free>;

/// Throws unless OpenSSL could do what only a lack of memory, or its configuration, prevents.
inline void require_of_openssl(bool done) {
  if (done) return;
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  fail(errc::system, {"OpenSSL failed: ", reason ? reason : "it gave no reason"});
}

inline const unsigned char* octets_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// OpenSSL must outlast a global communicator, which is closed while the process exits. Only its
/// first caller can keep it from cleaning up before that, so this runs ahead of the program.
[[gnu::constructor(101)]] inline void keep_openssl_at_exit() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

/// A caller offers its first key, and an answerer takes any. Any number of threads may share one.
class keyring {
 public:
  using secret = std::array<unsigned char, 32>;

  /// How a handshake names its key. A fixed name would let an onlooker link all uses of a key, and
  /// look up a weak one in a table, so a caller sends a nonce and a tag of it.
  struct naming {
    std::array<unsigned char, 32> offered{};
    std::string_view chosen;  // for an answerer, the identity of the key that the caller must prove
  };

  explicit keyring(std::string_view key) {
    const secret name = derive(key, "identity");
    keys_.push_back({std::string(name.begin(), name.end()), derive(key, "tls")});
    make_context();
  }

  /// With the first key of each. There must be some.
  explicit keyring(std::span<const std::shared_ptr<const keyring>> others) {
    keys_.reserve(others.size());  // so that no copy of a secret is left behind
    for (const auto& other : others) keys_.push_back(other->keys_.front());
    make_context();
  }

  keyring(const keyring&) = delete;
  keyring& operator=(const keyring&) = delete;

  ~keyring() {
    for (entry& one : keys_) OPENSSL_cleanse(one.shared.data(), one.shared.size());
  }

  /// Of the first key. It tells keys apart within a process, and is never sent.
  const std::string& identity() const { return keys_.front().identity; }

  /// `names` must outlast the handshake.
  openssl_ptr<SSL> new_tls(naming& names) const {
    openssl_ptr<SSL> made(SSL_new(context_.get()));
    unsigned char* const nonce = names.offered.data();
    require_of_openssl(made && SSL_set_app_data(made.get(), &names) == 1 &&
                       RAND_bytes(nonce, nonce_size) == 1 &&
                       write_tag(keys_.front(), nonce, nonce + nonce_size));
    return made;
  }

  /// HKDF-SHA256 of the key, with `coppice` for a salt and `use` for its info.
  static secret derive(std::string_view key, std::string_view use) {
    const openssl_ptr<EVP_PKEY_CTX> owner(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr));
    EVP_PKEY_CTX* const hkdf = owner.get();
    const auto length = [](std::string_view text) { return static_cast<int>(text.size()); };
    secret out{};
    std::size_t size = out.size();
    require_of_openssl(hkdf != nullptr && EVP_PKEY_derive_init(hkdf) == 1 &&
                       EVP_PKEY_CTX_set_hkdf_md(hkdf, EVP_sha256()) == 1 &&
                       EVP_PKEY_CTX_set1_hkdf_salt(hkdf, octets_of(salt), length(salt)) == 1 &&
                       EVP_PKEY_CTX_set1_hkdf_key(hkdf, octets_of(key), length(key)) == 1 &&
                       EVP_PKEY_CTX_add1_hkdf_info(hkdf, octets_of(use), length(use)) == 1 &&
                       EVP_PKEY_derive(hkdf, out.data(), &size) == 1);
    return out;
  }

 private:
  static constexpr std::string_view salt = "coppice";
  static constexpr std::size_t nonce_size = 16;
  static constexpr std::size_t tag_size = 16;

  struct entry {
    std::string identity;
    secret shared;
  };

  static bool write_tag(const entry& key, const unsigned char* nonce, unsigned char* tag) {
    secret whole{};
    const bool done = HMAC(EVP_sha256(), key.identity.data(), static_cast<int>(key.identity.size()),
                           nonce, nonce_size, whole.data(), nullptr) != nullptr;
    std::copy_n(whole.begin(), tag_size, tag);
    return done;
  }

  static bool is_named(const entry& key, std::span<const unsigned char> name) {
    std::array<unsigned char, tag_size> tag{};
    return name.size() == nonce_size + tag_size && write_tag(key, name.data(), tag.data()) &&
           CRYPTO_memcmp(tag.data(), &name[nonce_size], tag_size) == 0;
  }

  void make_context() {
    context_.reset(SSL_CTX_new(TLS_method()));
    SSL_CTX* const context = context_.get();
    require_of_openssl(
        context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1 &&
        SSL_CTX_set_num_tickets(context, 0) == 1 && SSL_CTX_set_app_data(context, this) == 1);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
  }

  static const std::vector<entry>& keys_of(const SSL* tls) {
    return static_cast<const keyring*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls)))->keys_;
  }

  /// OpenSSL takes a pre-shared key in the form of a session to resume. It calls this from C.
  static int make_session(SSL* tls, const secret& shared, SSL_SESSION** made) noexcept {
    constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};
    SSL_SESSION* const session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, shared.data(), shared.size()) == 1 &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(tls, aes_128_gcm_sha256.data())) == 1 &&
        SSL_SESSION_set_max_early_data(session, SSL3_RT_MAX_PLAIN_LENGTH) == 1 &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
      *made = session;
      return 1;
    }
    SSL_SESSION_free(session);
    return 0;
  }

  static int offer_key(SSL* tls, const EVP_MD* /*digest*/, const unsigned char** name,
                       std::size_t* name_size, SSL_SESSION** session) {
    const auto& offered = static_cast<const naming*>(SSL_get_app_data(tls))->offered;
    *name = offered.data();
    *name_size = offered.size();
    return make_session(tls, keys_of(tls).front().shared, session);
  }

  /// A caller with an unknown key is tried against the first, so that TLS tells it what is wrong.
  static int find_key(SSL* tls, const unsigned char* name, std::size_t name_size,
                      SSL_SESSION** session) {
    const entry* found = &keys_of(tls).front();
    for (const entry& one : keys_of(tls)) {
      if (is_named(one, {name, name_size})) found = &one;
    }
    static_cast<naming*>(SSL_get_app_data(tls))->chosen = found->identity;
    *session = nullptr;
    return make_session(tls, found->shared, session);
  }

  std::vector<entry> keys_;
  openssl_ptr<SSL_CTX> context_;
};

}  // namespace coppice::detail::io
