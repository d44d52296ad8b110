#include "storage/s3/s3_account.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <map>
#include <utility>

#include "base/text.h"
#include "base/threads.h"
#include "storage/http/http_calls.h"
#include "storage/location.h"

namespace stoker {
namespace {

using Clock = std::chrono::system_clock;
using Profile = std::map<std::string, std::string>;

constexpr std::chrono::minutes kRefreshMargin{5};
// Other programs put new keys in the profile, without saying when the old ones end.
constexpr std::chrono::minutes kRereadInterval{5};
constexpr std::chrono::seconds kMinRefreshInterval{1};

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* chosen = std::find_if(choices.begin(), choices.end(), [](const auto& c) { return !c.empty(); });
  return chosen == choices.end() ? "" : *chosen;
}

// Adds a section's settings. Those indented under "s3 =" are named "s3.NAME". False if it is not there.
bool read_section(const std::string& path, std::initializer_list<std::string> titles, Profile& profile) {
  std::ifstream file(path.starts_with("~/") ? environment("HOME") + path.substr(1) : path);
  bool found = false;
  bool inside = false;
  std::string group;
  for (std::string raw; std::getline(file, raw);) {
    if (raw.starts_with("\xEF\xBB\xBF")) raw.erase(0, 3);
    const std::string_view line = without_blanks(raw);
    const std::size_t equals = line.find('=');
    if (line.starts_with('[')) {
      const std::string_view title = without_blanks(line.substr(1, line.find(']') - 1));
      inside = std::find(titles.begin(), titles.end(), title) != titles.end();
      found = found || inside;
      group.clear();
    } else if (inside && equals != line.npos && !line.starts_with('#') && !line.starts_with(';')) {
      const std::string name = ascii_lower(without_blanks(line.substr(0, equals)));
      const std::string_view value = without_blanks(line.substr(equals + 1));
      if (raw.front() != ' ' && raw.front() != '\t') group = value.empty() ? name + "." : "";
      profile[group + name] = value;
    }
  }
  return found;
}

Profile read_profile(const std::string& name) {
  const std::string title = first_of({name, "default"});
  const std::string config = first_of({environment("AWS_CONFIG_FILE"), "~/.aws/config"});
  const std::string keys = first_of({environment("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"});
  Profile profile;
  const bool in_config =
      read_section(config, {"profile " + title, title == "default" ? title : "]"}, profile);
  if (!read_section(keys, {title}, profile) && !in_config && title != "default")
    throw StorageError(fmt::format("there is no AWS profile '{}' in {} or {}", name, config, keys));
  return profile;
}

S3Credentials find_credentials(const S3Options& options, const std::string& profile_name, Profile& profile) {
  if (options.credentials) return options.credentials();
  // As in the AWS tools, a profile that is asked for by name goes before the variables.
  if (options.profile.empty() && !environment("AWS_ACCESS_KEY_ID").empty()) {
    return {environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
            environment("AWS_SESSION_TOKEN")};
  }
  const bool has_role = profile.contains("role_arn") || profile.contains("sso_session") ||
                        profile.contains("sso_start_url") ||
                        (options.profile.empty() && !environment("AWS_WEB_IDENTITY_TOKEN_FILE").empty());
  if (!has_role && !profile["aws_access_key_id"].empty())
    return {profile["aws_access_key_id"], profile["aws_secret_access_key"], profile["aws_session_token"]};
  if (options.provider_chain) return options.provider_chain(options.profile);
  if (has_role || profile.contains("credential_process")) {
    throw StorageError(
        fmt::format("the AWS profile '{}' gets its keys from a role, single sign-on or a program, which "
                    "needs the AWS SDK: "
                    "pip install botocore",
                    first_of({profile_name, "default"})));
  }
  return {};
}

std::string checked_endpoint(std::string endpoint) {
  if (endpoint.empty()) return endpoint;
  if (!is_url(endpoint)) endpoint = "https://" + endpoint;
  while (endpoint.ends_with('/')) endpoint.pop_back();
  const std::string scheme = scheme_of(endpoint);
  if ((scheme != "http" && scheme != "https") || percent_encoded(endpoint, ":/[]") != endpoint) {
    throw StorageError(fmt::format("the S3 endpoint {} is not of the form https://HOST[:PORT][/PATH]",
                                   without_secrets(endpoint)));
  }
  return endpoint;
}

bool is_usable(const S3Credentials& credentials) {
  return !credentials.expires || Clock::now() < *credentials.expires;
}

Clock::time_point refresh_time(const S3Credentials& credentials) {
  const Clock::time_point now = Clock::now();
  if (!credentials.expires) return now + kRereadInterval;
  return *credentials.expires - std::min<Clock::duration>(kRefreshMargin, (*credentials.expires - now) / 2);
}

}  // namespace

S3Account::S3Account(S3Options options, HttpOptions http)
    : options_(std::move(options)), http_(std::move(http)) {}

S3Access S3Account::look_up() const {
  const std::string name =
      first_of({options_.profile, environment("AWS_PROFILE"), environment("AWS_DEFAULT_PROFILE")});
  Profile profile = read_profile(name);
  S3Access access{.endpoint = checked_endpoint(first_of(
                      {options_.endpoint, environment("AWS_ENDPOINT_URL_S3"), environment("AWS_ENDPOINT_URL"),
                       profile["s3.endpoint_url"], profile["endpoint_url"]})),
                  .region = first_of({options_.region, environment("AWS_REGION"),
                                      environment("AWS_DEFAULT_REGION"), profile["region"]}),
                  .ca_bundle = first_of({http_.ca_bundle, environment("AWS_CA_BUNDLE"), profile["ca_bundle"],
                                         environment("SSL_CERT_FILE")}),
                  .credentials = find_credentials(options_, name, profile)};
  const std::string& style = profile["s3.addressing_style"];
  access.virtual_host = options_.addressing == S3Options::Addressing::kAuto
                            ? style == "virtual" || (style != "path" && access.endpoint.empty())
                            : options_.addressing == S3Options::Addressing::kVirtualHost;
  if (percent_encoded(access.region) != access.region || access.region.find('.') != std::string::npos)
    throw StorageError(fmt::format("'{}' is not the name of an S3 region", access.region));

  // Keys that are read from files often end in a line break.
  auto& [access_key, secret_key, session_token, expires] = access.credentials;
  for (std::string* text : {&access_key, &secret_key, &session_token}) {
    *text = std::string(without_blanks(*text));
    if (std::any_of(text->begin(), text->end(), [](unsigned char c) { return c < ' '; }))
      throw StorageError("the S3 credentials hold a control character");
  }
  if (access_key.empty() != secret_key.empty())
    throw StorageError("the S3 credentials need both an access key and a secret key");
  return access;
}

// One thread refreshes, and the others go on with the old credentials for as long as those last.
S3Access S3Account::access() const {
  State& state = state_.get();
  std::unique_lock lock(state.mutex);
  const auto usable = [&] {
    return state.access && is_usable(state.access->credentials) && !state.distrusted;
  };
  wait_interruptibly(state.refreshed, lock, [&] { return !state.refreshing || usable(); });
  if (state.access && usable() && (state.refreshing || Clock::now() < state.refresh_at)) return *state.access;

  state.refreshing = true;
  lock.unlock();
  const auto finish = [&] {
    lock.lock();
    state.refreshing = false;
    state.refreshed.notify_all();
  };
  try {
    S3Access fresh = look_up();
    finish();
    state.access = fresh;
    state.distrusted = false;
    state.refresh_at = refresh_time(fresh.credentials);
    return fresh;
  } catch (const std::exception&) {
    finish();
    if (!state.access || !usable()) throw;
    state.refresh_at = Clock::now() + kMinRefreshInterval;
    return *state.access;
  } catch (...) {
    finish();
    throw;
  }
}

void S3Account::distrust(const S3Credentials& credentials) const {
  State& state = state_.get();
  const std::lock_guard lock(state.mutex);
  if (!state.access || state.access->credentials.access_key != credentials.access_key) return;
  if (Clock::now() < state.distrusted_at + kMinRefreshInterval) return;
  state.distrusted = true;
  state.distrusted_at = Clock::now();
}

S3Access resolve_s3_access(const StorageOptions& options) {
  return S3Account(options.s3, options.http).access();
}

}  // namespace stoker
