// A gateway's metrics and health check, over HTTP.
#pragma once

#include <coppice/detail/io/acceptor.hpp>
#include <coppice/detail/io/before_asio.hpp>
#include <coppice/detail/io/stream.hpp>

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::gateways {

/// One request and its response, after which the connection ends.
class http_exchange : public io::stream {
 public:
  std::function<void(const io::error_code&)> on_end;

  http_exchange(io::event_loop& loop, owned_descriptor accepted,
                const std::function<std::string()>& metrics)
      : stream(loop, std::move(accepted)), metrics_(metrics) {
    on_ready = [this](bool /*readable*/, bool /*writable*/) {
      const io::error_code result = response_.empty() ? read_request() : write(unsent_);
      if (result != io::asio::error::would_block) return io::call_if_set(on_end, result);
      want(response_.empty(), !response_.empty());
    };
    want(true, false);
  }

  duration age() const { return clock::now() - born_; }
  duration fair_chance() const { return io::milliseconds(response_.empty() ? 250 : 1000); }

 private:
  io::error_code read_request() {
    namespace http = boost::beast::http;
    io::error_code result;
    received_ += read_some(std::as_writable_bytes(std::span(request_).subspan(received_)), result);
    if (result) return result;
    parsed_ += parser_.put(io::asio::buffer(&request_[parsed_], received_ - parsed_), result);
    if (result == http::error::need_more && received_ < request_.size())
      return io::asio::error::would_block;
    if (result == http::error::need_more || result == http::error::header_limit)
      return respond("431 Request Header Fields Too Large", "the request is too long\n");
    if (result) return respond("400 Bad Request", "this is not HTTP/1\n");
    const auto& request = parser_.get();
    wants_body_ = request.method() != http::verb::head;
    if (wants_body_ && request.method() != http::verb::get)
      return respond("405 Method Not Allowed", "use GET\n");
    const auto path = request.target().substr(0, request.target().find('?'));
    if (path == "/metrics") return respond("200 OK", metrics_(), "; version=0.0.4");
    if (path == "/healthz") return respond("200 OK", "ok\n");
    return respond("404 Not Found", "there are /metrics and /healthz\n");
  }

  io::error_code respond(const char* status, std::string_view body, const char* format = "") {
    response_ =
        concat({"HTTP/1.1 ", status, "\r\nContent-Type: text/plain", format,
                "; charset=utf-8\r\nContent-Length: ", body.size(),
                "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n", wants_body_ ? body : ""});
    unsent_ = std::as_bytes(std::span(response_));
    return write(unsent_);
  }

  const std::function<std::string()>& metrics_;
  instant born_ = clock::now();
  std::array<char, 8192> request_{};
  std::size_t received_ = 0;
  std::size_t parsed_ = 0;
  boost::beast::http::request_parser<boost::beast::http::empty_body> parser_;
  bool wants_body_ = true;
  std::string response_;
  const_bytes unsent_;
};

/// It shares the loop that forwards, so that an answer shows that loop to be turning. No caller
/// ever leaves the acceptor, whose limits therefore cover the response too.
class monitor {
 public:
  monitor(io::event_loop& loop, owned_descriptor listening, std::function<std::string()> metrics)
      : metrics_(std::move(metrics)), callers_(loop, std::move(listening), most_callers) {
    callers_.start_accepting([this, &loop](owned_descriptor accepted) {
      return std::make_unique<http_exchange>(loop, std::move(accepted), metrics_);
    });
  }

  io::endpoint where() const { return callers_.where(); }

 private:
  static constexpr std::size_t most_callers = 32;

  std::function<std::string()> metrics_;
  io::acceptor<http_exchange> callers_;
};

}  // namespace coppice::detail::gateways
