#include "cli/psctl/metrics_server.hpp"

#include <unistd.h>

// Boost 1.74's Asio uses std::exchange without including it.
#include <utility>
//
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/names.hpp"

namespace psrun {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

constexpr Duration kClientPatience = 10s;
constexpr Duration kAcceptPause = 100ms;

/// As /proc/net/tcp writes it.
std::string kernel_text(const tcp::endpoint& end) {
  char text[16];
  std::snprintf(text, sizeof text, "%08X:%04X", htonl(end.address().to_v4().to_uint()), end.port());
  return text;
}

/// A port has no permissions, but the kernel knows who owns the other end of a local connection.
bool from_own_user(const tcp::socket& socket) {
  const std::string ends =
      cat(": ", kernel_text(socket.remote_endpoint()), " ", kernel_text(socket.local_endpoint()));
  const std::string table = read_file("/proc/net/tcp").value_or("");
  const std::size_t row = table.find(ends);
  if (row == std::string::npos) return false;
  const Strings fields = split_list(table.substr(row + ends.size(), 100), ' ');
  // A socket that has been closed has no inode, and is listed as root's.
  return fields.size() > 6 && fields[4] == cat(::geteuid()) && fields[6] != "0";
}

/// Takes the same time wherever the two differ.
bool same_secret(std::string_view given, std::string_view secret) {
  unsigned difference = given.size() == secret.size() ? 0 : 1;
  for (std::size_t i = 0; i < given.size(); ++i) difference |= given[i] ^ secret[i % secret.size()];
  return difference == 0;
}

Response reply(http::status status, std::string text) {
  Response response(status, 11, std::move(text));
  response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
  response.keep_alive(false);
  response.prepare_payload();
  return response;
}

struct Exchange {
  explicit Exchange(asio::io_context& context) : socket(context), limit(context) {}

  tcp::socket socket;
  asio::steady_timer limit;
  boost::beast::flat_buffer buffer;
  Request request;
  Response response;
};

struct Server {
  asio::io_context& context;
  tcp::acceptor& acceptor;
  const std::string& token;
  const std::function<std::string()>& metrics;

  Response answer(const Exchange& exchange) const try {
    const Request& request = exchange.request;
    const std::string offered(request[http::field::authorization]);
    if ((token.empty() || !same_secret(offered, "Bearer " + token)) &&
        !from_own_user(exchange.socket)) {
      return reply(http::status::forbidden,
                   "these metrics are for the job's own user, on this machine. For others, set "
                   "PSRUN_METRICS_TOKEN for psctl, and send it as a bearer token\n");
    }
    if (request.method() != http::verb::get ||
        split(std::string(request.target()), '?').at(0) != "/metrics") {
      return reply(http::status::not_found, "expected GET /metrics\n");
    }
    return reply(http::status::ok, metrics());
  } catch (const std::exception& error) {
    return reply(http::status::service_unavailable, cat(error.what(), "\n"));
  }

  /// So that a silent client does not keep its descriptor.
  static void limit(const std::shared_ptr<Exchange>& exchange) {
    exchange->limit.expires_after(kClientPatience);
    exchange->limit.async_wait([weak = std::weak_ptr(exchange)](error_code cancelled) {
      if (const auto late = weak.lock(); late && !cancelled) late->socket.close(cancelled);
    });
  }

  void serve(const std::shared_ptr<Exchange>& exchange) const {
    limit(exchange);
    const auto respond = [this, exchange](error_code error, std::size_t) {
      exchange->response =
          error ? reply(http::status::bad_request, "expected GET /metrics\n") : answer(*exchange);
      limit(exchange);
      http::async_write(exchange->socket, exchange->response,
                        [exchange](error_code, std::size_t) {});
    };
    http::async_read(exchange->socket, exchange->buffer, exchange->request, respond);
  }

  void accept() const {
    const auto exchange = std::make_shared<Exchange>(context);
    acceptor.async_accept(exchange->socket, [this, exchange](error_code error) {
      // Out of descriptors, it would spin.
      error ? std::this_thread::sleep_for(kAcceptPause) : serve(exchange);
      accept();
    });
  }
};

tcp::acceptor listen_on(asio::io_context& context, const std::string& address) try {
  const Strings parts = split(address, ':');
  const std::int64_t port = parts.size() == 2 ? parse_integer(parts[1]).value_or(-1) : -1;
  if (port < 0 || port > 65535 || parts[0].empty())
    throw usage_error("--listen: expected HOST:PORT, such as 127.0.0.1:9400");
  const std::string host = look_up(parts[0]);
  if (host.empty()) {
    throw usage_error(cat("--listen: ", printable(shell_quote(parts[0])),
                          " has no IPv4 address; give one of this machine's, such as 127.0.0.1"));
  }
  return {context, tcp::endpoint(asio::ip::make_address_v4(host), port)};
} catch (const boost::system::system_error& error) {
  throw Error(1, cat("cannot listen on ", printable(address), ": ", error.code().message(),
                     "; give --listen an address of this machine, and a free port or 0"));
}

}  // namespace

void serve_metrics(const std::string& address, const std::string& token,
                   const std::function<std::string()>& metrics) {
  asio::io_context context;
  tcp::acceptor acceptor = listen_on(context, address);
  const tcp::endpoint bound = acceptor.local_endpoint();
  write_all(STDERR_FILENO, cat("psctl: serving http://", bound.address().to_string(), ":",
                               bound.port(), "/metrics to your own user on this machine",
                               token.empty() ? "\n" : ", and to holders of PSRUN_METRICS_TOKEN\n"));
  const Server server{context, acceptor, token, metrics};
  server.accept();
  context.run();
}

}  // namespace psrun
