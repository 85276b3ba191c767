//! Keeps deliveries away from link-local addresses and the metadata services of clouds.
//!
//! An address in the URL is checked as it stands. A name is checked where it is resolved for the connection, so it
//! cannot point elsewhere between the check and its use. Loopback and private networks, where subscribers run, are
//! open on a server without keys. With keys, they need its allow list.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use fanwise_access::is_private;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use crate::Config;

const URL_BYTES_MAX: usize = 8192;
const REFUSAL: &str = "a link-local, multicast or cloud metadata address";

const PRIVATE: &str = "a private address that the server's --push-hosts does not list";

/// The metadata services outside the link-local range: Alibaba's, Azure's and Oracle's.
const METADATA_V4: [[u8; 4]; 3] = [[100, 100, 100, 200], [168, 63, 129, 16], [192, 0, 0, 192]];

fn is_forbidden(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            v4.is_link_local()
                || v4.is_multicast()
                || v4.is_broadcast()
                || METADATA_V4.contains(&v4.octets())
        }
        IpAddr::V6(v6) => {
            // Those of AWS, Google and Oracle.
            let is_metadata = matches!(
                v6.segments(),
                [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] | [0xfd00, 0xc1, ..]
            );
            is_metadata
                || v6.is_unicast_link_local()
                || v6.is_multicast()
                || embedded_v4(v6).is_some_and(|v4| is_forbidden(v4.into()))
        }
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
            Some((u32::from(high) << 16 | u32::from(low)).into())
        }
        _ => address.to_ipv4(),
    }
}

/// What is wrong with connecting to `address`, which `host` stands for.
fn fault(config: &Config, host: &str, address: IpAddr) -> Option<&'static str> {
    if is_forbidden(address) {
        return Some(REFUSAL);
    }
    let is_private = match address {
        IpAddr::V6(v6) if !v6.is_loopback() => {
            is_private(embedded_v4(v6).map_or(address, IpAddr::V4))
        }
        _ => is_private(address),
    };
    let is_listed = |host: &str| {
        config
            .push_hosts
            .read()
            .iter()
            .any(|rule| rule.covers(host, 0))
    };
    (config.has_keys && is_private && !is_listed(host) && !is_listed(&address.to_string()))
        .then_some(PRIVATE)
}

/// Checks a subscription's URL. The refusal is in the words that follow `Invalid parameter: `.
pub fn check_endpoint(config: &Config, protocol: &str, endpoint: &str) -> Result<Url, String> {
    if endpoint.len() > URL_BYTES_MAX {
        return Err(format!(
            "Endpoint Reason: The URL is longer than {URL_BYTES_MAX} bytes"
        ));
    }
    let url = Url::parse(endpoint)
        .ok()
        .filter(|url| url.scheme() == protocol)
        .ok_or("Endpoint must match the specified protocol")?;
    check_address(config, &url).map_err(|fault| format!("Endpoint Reason: {fault}"))?;
    Ok(url)
}

/// Checks the URL's host if it is an address. [`Resolver`] checks a name when a connection is made.
pub fn check_address(config: &Config, url: &Url) -> Result<(), String> {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.into(),
        // The commonest mistake is worth an answer now, rather than posts that fail later.
        Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
        _ => return Ok(()),
    };
    match fault(config, url.host_str().unwrap_or_default(), address) {
        Some(fault) => Err(format!("{address} is {fault}")),
        None => Ok(()),
    }
}

/// The addresses of `name` that may be connected to.
fn screen(
    config: &Config,
    name: &str,
    resolved: impl Iterator<Item = SocketAddr>,
) -> Result<Vec<SocketAddr>, String> {
    let mut last_fault = "no address";
    let passes = |address: &SocketAddr| {
        fault(config, name, address.ip())
            .inspect(|it| last_fault = it)
            .is_none()
    };
    let allowed: Vec<_> = resolved.filter(passes).collect();
    if allowed.is_empty() {
        Err(format!("{name} resolves only to {last_fault}"))
    } else {
        Ok(allowed)
    }
}

pub struct Resolver(pub Arc<Config>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let config = self.0.clone();
        Box::pin(async move {
            let allowed = screen(
                &config,
                name.as_str(),
                super::lookup::addresses(name.as_str()).await?,
            )?;
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forbidden_addresses_are_refused_in_every_spelling() {
        for host in [
            "169.254.169.254",
            "169.254.0.1",
            "2852039166",
            "0xa9fea9fe",
            "0251.0376.0251.0376",
            "169.254.43518",
            "user:word@169.254.170.2:80",
            "100.100.100.200",
            "168.63.129.16",
            "192.0.0.192",
            "224.0.0.1",
            "255.255.255.255",
            "[fe80::1]",
            "[ff02::1]",
            "[fd00:ec2::254]",
            "[fd20:ce::254]",
            "[::ffff:169.254.169.254]",
            "[::169.254.169.254]",
            "[64:ff9b::a9fe:a9fe]",
            "[2002:a9fe:a9fe::]",
        ] {
            let refusal =
                check_endpoint(&Config::default(), "http", &format!("http://{host}/")).unwrap_err();
            assert!(refusal.ends_with(REFUSAL), "{host}: {refusal}");
        }
    }

    #[test]
    fn other_addresses_and_names_pass() {
        for host in [
            "127.0.0.1:8080",
            "10.0.0.5",
            "169.253.0.1",
            "192.0.2.1",
            "[::1]",
            "[fd12::1]",
            "[::ffff:10.0.0.5]",
            "shop.example",
        ] {
            assert!(
                check_endpoint(&Config::default(), "https", &format!("https://{host}/hook"))
                    .is_ok(),
                "{host}"
            );
        }
    }

    #[test]
    fn with_keys_a_private_address_must_be_listed() {
        let config = Config {
            has_keys: true,
            ..Config::default()
        };
        let listed = ["10.1.0.0/16", "*.internal"].map(|it| it.parse().unwrap());
        config.push_hosts.write().extend(listed);
        let check = |host| check_endpoint(&config, "http", &format!("http://{host}/"));
        for host in [
            "127.0.0.1",
            "localhost",
            "0.0.0.0",
            "2130706433",
            "10.2.0.1",
            "192.168.1.1",
            "100.64.0.1",
            "[::1]",
            "[::]",
            "[fd12::1]",
            "[::ffff:10.2.0.1]",
            "[64:ff9b::a02:1]",
            "[2002:a02:1::]",
        ] {
            assert!(check(host).unwrap_err().ends_with(PRIVATE), "{host}");
        }
        for host in [
            "10.1.2.3",
            "[::ffff:10.1.2.3]",
            "192.0.2.1",
            "[2001:db8::1]",
        ] {
            assert!(check(host).is_ok(), "{host}");
        }
        let resolves =
            |name, address: &str| screen(&config, name, address.parse().into_iter()).is_ok();
        assert!(resolves("shop.internal", "10.2.0.1:0"));
        assert!(resolves("shop.example", "10.1.0.1:0"));
        assert!(!resolves("shop.example", "10.2.0.1:0"));
        assert!(!resolves("shop.internal", "169.254.169.254:0"));
    }

    #[test]
    fn a_name_keeps_only_its_allowed_addresses() {
        let [forbidden, allowed] =
            ["169.254.169.254:0", "10.0.0.5:0"].map(|text| text.parse().unwrap());
        assert_eq!(
            screen(&Config::default(), "both", [forbidden, allowed].into_iter()),
            Ok(vec![allowed])
        );
        assert!(screen(&Config::default(), "forbidden", [forbidden].into_iter()).is_err());
    }
}
