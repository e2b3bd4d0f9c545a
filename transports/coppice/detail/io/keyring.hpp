// All that is derived from a job's key. OpenSSL is first touched here, so never without a key.
#pragma once

#include <coppice/error.hpp>

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>

namespace coppice::detail::tcp {

/// Frees any of OpenSSL's objects that are used here.
struct openssl_free {
  void operator()(SSL* object) const { SSL_free(object); }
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

/// Any number of threads may share one.
class keyring {
 public:
  using secret = std::array<unsigned char, 32>;

  explicit keyring(std::string_view key) {
    // OpenSSL must outlast a communicator that is closed while the process exits.
    require_of_openssl(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1);
    root_ = hmac(octets_of(identity), identity.size(), key);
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

  keyring(const keyring&) = delete;
  keyring& operator=(const keyring&) = delete;
  ~keyring() { OPENSSL_cleanse(root_.data(), root_.size()); }

  SSL_CTX* context() const { return context_.get(); }

  /// HKDF-SHA256 of the key, with `coppice` for a salt and `use` for its info.
  secret derive(std::string_view use) const {
    return hmac(root_.data(), root_.size(), concat({use, "\x01"}));
  }

 private:
  static constexpr std::string_view identity = "coppice";

  static secret hmac(const unsigned char* key, std::size_t key_size, std::string_view text) {
    secret out{};
    require_of_openssl(HMAC(EVP_sha256(), key, static_cast<int>(key_size), octets_of(text),
                            text.size(), out.data(), nullptr) != nullptr);
    return out;
  }

  /// OpenSSL takes a pre-shared key in the form of a session to resume. It calls this from C.
  static int make_session(SSL* tls, SSL_SESSION** made) noexcept try {
    constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};
    const auto* self = static_cast<const keyring*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls)));
    const secret shared = self->derive("tls");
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
  } catch (const std::exception&) {
    return 0;
  }

  static int offer_key(SSL* tls, const EVP_MD* /*digest*/, const unsigned char** name,
                       std::size_t* name_size, SSL_SESSION** session) {
    *name = octets_of(identity);
    *name_size = identity.size();
    return make_session(tls, session);
  }

  static int find_key(SSL* tls, const unsigned char* name, std::size_t name_size,
                      SSL_SESSION** session) {
    *session = nullptr;
    if (std::string_view(reinterpret_cast<const char*>(name), name_size) != identity) return 1;
    return make_session(tls, session);
  }

  secret root_{};
  openssl_ptr<SSL_CTX> context_;
};

}  // namespace coppice::detail::tcp
