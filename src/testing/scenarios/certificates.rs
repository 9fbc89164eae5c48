//! Tests certificate reloading on a running node.

use std::path::Path;

use super::settings::{SET, edits};
use super::*;
use crate::config::Config;
use crate::security::tls::Tls;
use crate::security::tls::authority::{Authority, Issued};

async fn install(server: &Server, Issued { key, certificate }: Issued) {
    server.machine.boot().host().disk().write_file(Path::new("/keys"), (key + &certificate).into()).await.unwrap();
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
        install(&server, issue(&old)).await;
        server.start().await;
        assert!(is_trusted_by(&server, &old).await && !is_trusted_by(&server, &new).await);
        install(&server, issue(&new)).await;
        server.pause(Duration::from_secs(6)).await;
        assert!(is_trusted_by(&server, &new).await);

        let mut link = server.connect(1).await;
        let mut reload = async |broker, path| {
            let request = edits((4, broker), &[("listener.name.ssl.ssl.keystore.location", SET, path)]);
            link.call(1, &request).await.responses.remove(0).error_message.unwrap_or_default()
        };
        install(&server, Issued { key: String::new(), ..issue(&old) }).await;
        assert!(reload("1", "/keys").await.contains("no private key"));
        assert!(reload("1", "/other").await.contains("can only be set to /keys"));
        assert!(reload("", "/keys").await.contains("for one broker"));
        assert!(is_trusted_by(&server, &new).await);
        install(&server, issue(&old)).await;
        assert_eq!(reload("10001", "/keys").await, "");
        assert!(is_trusted_by(&server, &old).await);
    });
}
