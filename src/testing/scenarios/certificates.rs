//! Tests certificate reloading on a running node.

use std::path::Path;

use super::settings::{DELETE, NODE, SET, describe, edit, edits, rejection, setting};
use super::*;
use crate::config::Config;
use crate::security::tls::Tls;
use crate::security::tls::authority::{Authority, Issued};

async fn install(server: &Server, path: &str, Issued { key, certificate }: Issued) {
    server.machine.boot().host().disk().write_file(Path::new(path), (key + &certificate).into()).await.unwrap();
}

async fn is_trusted_by(server: &Server, authority: &Authority) -> bool {
    let (host, settings) = (server.world.host(), authority.settings("client", &[]));
    let config = Config::load(None, &[&settings[..], &["listeners=SSL://:1".into()]].concat()).unwrap().0;
    let tls = Tls::load(&host, "SSL", &config.tls["SSL"]).await.unwrap();
    tls.connect(&host, server.world.connect(server::ADDRESS, 9094).await.unwrap(), server::ADDRESS).await.is_ok()
}

#[test]
fn a_changed_keystore_is_reloaded_within_seconds_or_at_once_on_request() {
    let (world, old, new) = (World::new(1), Authority::new("old"), Authority::new("new"));
    let mut server = Server::new(&world, &["listeners=PLAINTEXT://:9092,SSL://:9094", "ssl.keystore.location=/keys"]);
    let issue = |authority: &Authority| authority.issue("node", &[server::ADDRESS]);
    world.run(async {
        install(&server, "/keys", issue(&old)).await;
        server.start().await;
        assert!(is_trusted_by(&server, &old).await && !is_trusted_by(&server, &new).await);
        install(&server, "/keys", issue(&new)).await;
        server.pause(Duration::from_secs(6)).await;
        assert!(is_trusted_by(&server, &new).await);

        let mut link = server.connect(1).await;
        let mut reload = async |broker, path| {
            let request = edits((4, broker), &[("listener.name.ssl.ssl.keystore.location", SET, path)]);
            link.call(1, &request).await.responses.remove(0).error_message.unwrap_or_default()
        };
        install(&server, "/keys", Issued { key: String::new(), ..issue(&old) }).await;
        assert!(reload("1", "/keys").await.contains("no private key"));
        assert!(reload("1", "/other").await.contains("/other"));
        assert!(reload("", "/keys").await.contains("for one broker"));
        assert!(is_trusted_by(&server, &new).await);
        install(&server, "/keys", issue(&old)).await;
        assert_eq!(reload("10001", "/keys").await, "");
        assert!(is_trusted_by(&server, &old).await);
        // It has stored nothing that the previous release cannot read, so it also works during an upgrade.
        assert!(describe(&mut link, NODE, &["listener.name.ssl.ssl.keystore.location"]).await.configs.is_empty());
    });
}

#[test]
fn a_dynamic_keystore_replaces_that_of_the_file_until_it_is_deleted() {
    const LOCATION: &str = "listener.name.ssl.ssl.keystore.location";
    let (world, old, new) = (World::new(1), Authority::new("old"), Authority::new("new"));
    let mut server = Server::new(&world, &["listeners=PLAINTEXT://:9092,SSL://:9094", "ssl.keystore.location=/keys"]);
    world.run(async {
        install(&server, "/keys", old.issue("node", &[server::ADDRESS])).await;
        install(&server, "/new", new.issue("node", &[server::ADDRESS])).await;
        install(&server, "/renamed", new.issue("other", &[server::ADDRESS])).await;
        server.start().await;
        let mut link = server.connect(0).await;
        for (key, value, cause) in [
            (LOCATION, "/renamed", "ssl.allow.dn.changes"),
            ("ssl.keystore.location", "/new", "needs the prefix"),
            ("listener.name.sls.ssl.client.auth", "required", "names no TLS listener"),
            ("listener.name.plaintext.ssl.client.auth", "required", "names no TLS listener"),
            ("ssl.client.auth", "required", "needs ssl.truststore.location"),
            ("listener.name.ssl.ssl.keystore.key", "sesame", "[hidden]"),
        ] {
            let (code, message) = rejection(&mut link, NODE, key, value).await;
            assert!(code == code::INVALID_REQUEST && message.contains(cause), "{key}: {message}");
        }
        edit(&mut link, NODE, LOCATION, SET, "/new").await;
        edit(&mut link, NODE, "listener.name.ssl.ssl.key.password", SET, "sesame").await;
        let password = setting(&mut link, NODE, "listener.name.ssl.ssl.key.password").await;
        assert!(password.is_sensitive && !format!("{password:?}").contains("sesame"));
        server.pause(SECOND).await;
        assert!(is_trusted_by(&server, &new).await);

        server.stop().await;
        let keys = server.machine.read_file("/new");
        server.machine.remove("/new");
        assert!(server.try_start().await.unwrap_err().contains("cannot apply the node's dynamic settings"));
        server.config.has_dynamic_listener_config = false;
        server.start().await;
        assert!(is_trusted_by(&server, &old).await);
        let mut link = server.connect(0).await;
        assert!(rejection(&mut link, NODE, LOCATION, "/keys").await.1.contains("dynamic.listener.config.enable"));
        edit(&mut link, NODE, "listener.name.ssl.ssl.key.password", DELETE, "null").await;
        server.stop().await;
        server.config.has_dynamic_listener_config = true;
        server.machine.boot().host().disk().write_file(Path::new("/new"), keys).await.unwrap();
        server.start().await;
        assert!(is_trusted_by(&server, &new).await);

        edit(&mut server.connect(0).await, NODE, LOCATION, DELETE, "null").await;
        server.pause(SECOND).await;
        assert!(is_trusted_by(&server, &old).await);
    });
}
