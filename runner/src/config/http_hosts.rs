//! Where a tenant's handlers may send HTTP requests.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::Deserialize;
use url::{Host, Url};

/// The tenant's `http-hosts`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct HttpHosts(Vec<Origin>);

/// A scheme, a host and a port. In `http-hosts`, a host may be `*` or start with `*.`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let url =
                Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            let is_bare = url.path() == "/" && url.query().is_none() && url.username().is_empty();
            let (host, port) = (url.host()?.to_owned(), url.port_or_known_default()?);
            is_bare.then(|| Self { tls: url.scheme() == "https", host, port })
        };
        parse().ok_or_else(|| {
            "a host is written like https://api.example.com, with no path or user".into()
        })
    }
}

impl Origin {
    /// The host as a resolver takes it: an IPv6 address has no brackets.
    pub fn bare_host(&self) -> String {
        self.host.to_string().trim_matches(['[', ']']).into()
    }
}

impl HttpHosts {
    pub fn allows(&self, wanted: &Origin) -> bool {
        self.matches(wanted, true)
    }

    /// Whether the origin is listed by its own name or by a `*.domain`, and not only by a bare `*`.
    pub fn lists_by_name(&self, wanted: &Origin) -> bool {
        self.matches(wanted, false)
    }

    fn matches(&self, wanted: &Origin, star_counts: bool) -> bool {
        let names = |listed: &Host| match (listed, &wanted.host) {
            (Host::Domain(any), _) if any == "*" => star_counts,
            (Host::Domain(listed), Host::Domain(name)) if listed.starts_with("*.") => {
                name.ends_with(&listed[1..])
            }
            (listed, host) => listed == host,
        };
        self.0.iter().any(|listed| {
            (listed.tls, listed.port) == (wanted.tls, wanted.port) && names(&listed.host)
        })
    }

    /// Whether an allowed name may be reached at this address. Whoever controls a name can point it
    /// anywhere, so an address that is not public must itself be listed.
    pub fn allows_address(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let host = match ip {
            IpAddr::V4(ip) => Host::<String>::Ipv4(ip),
            IpAddr::V6(ip) => Host::Ipv6(ip),
        };
        is_public(ip)
            || self.0.iter().any(|listed| listed.host == host && listed.port == address.port())
    }
}

fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    let special = matches!(
        ip.octets(),
        [0 | 224.., ..]           // this network; multicast, reserved and broadcast
        | [100, 64..=127, ..]     // carrier-grade NAT, where some clouds keep their metadata
        | [192, 0, 0, _]          // protocol assignments
        | [198, 18..=19, ..]      // benchmarking
        | [168, 63, 129, 16] // Azure's host agent
    );
    !(special || ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_documentation())
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    let embedded =
        |high: u16, low: u16| is_public_v4((u32::from(high) << 16 | u32::from(low)).into());
    match ip.segments() {
        // NAT64 and 6to4 lead to an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        [0x2001, ..0x200 | 0xdb8, ..] => false,
        [first, ..] => first & 0xe000 == 0x2000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(text: &str) -> Origin {
        text.to_owned().try_into().unwrap()
    }

    fn hosts(list: &[&str]) -> HttpHosts {
        HttpHosts(list.iter().map(|text| origin(text)).collect())
    }

    #[test]
    fn scheme_host_and_port_must_all_match() {
        let hosts = hosts(&["https://API.example.com", "http://*.example.org:8080"]);
        for allowed in ["https://api.example.com:443", "http://a.b.example.org:8080"] {
            assert!(hosts.allows(&origin(allowed)), "{allowed}");
        }
        for refused in [
            "http://api.example.com:443",
            "https://api.example.com:8443",
            "https://api.example.com.example.net",
            "http://example.org:8080",
            "http://badexample.org:8080",
        ] {
            assert!(!hosts.allows(&origin(refused)), "{refused}");
        }
        assert!(!HttpHosts::default().allows(&origin("https://example.com")));
        for malformed in
            ["example.com", "ftp://example.com", "https://example.com/a", "https://a@example.com"]
        {
            assert!(Origin::try_from(malformed.to_owned()).is_err(), "{malformed}");
        }
    }

    #[test]
    fn an_address_that_is_not_public_must_be_listed_with_its_port() {
        let hosts = hosts(&["https://*", "http://10.0.0.5:443"]);
        let allows =
            |ip: &str, port| hosts.allows_address(SocketAddr::new(ip.parse().unwrap(), port));
        for private in [
            "127.0.0.1",
            "0.0.0.0",
            "10.0.0.6",
            "172.16.0.1",
            "192.168.1.1",
            "169.254.169.254",
            "100.100.100.200",
            "255.255.255.255",
            "::",
            "::1",
            "fe80::1",
            "fd00:ec2::254",
            "ff02::1",
            "::ffff:127.0.0.1",
            "64:ff9b::a00:1",
            "2002:7f00:1::",
            "::7f00:1",
        ] {
            assert!(!allows(private, 443), "{private}");
        }
        for fine in
            ["93.184.215.14", "2606:4700::1", "64:ff9b::5db8:d70e", "10.0.0.5", "::ffff:10.0.0.5"]
        {
            assert!(allows(fine, 443), "{fine}");
        }
        assert!(!allows("10.0.0.5", 6379));
    }
}
