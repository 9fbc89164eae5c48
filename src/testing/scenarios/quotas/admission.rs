use super::*;
use crate::protocol::wire::api_versions::ApiVersionsRequest;

/// The connection, if it is served.
async fn enter(server: &Server, port: u16) -> Option<Link> {
    let mut link = Link::open(&server.world, port).await.unwrap();
    link.try_call(0, &ApiVersionsRequest::default()).await.ok().map(|_| link)
}

#[test]
fn both_limits_count_the_connections_of_all_cores() {
    for limit in ["max.connections=2", "max.connections.per.ip=2"] {
        story(&[limit], async |server| {
            let (first, _second) = (enter(server, 9092).await.unwrap(), enter(server, 9192).await.unwrap());
            assert!(enter(server, 9092).await.is_none() && enter(server, 9192).await.is_none());
            drop(first);
            server.pause(SECOND).await;
            assert!(enter(server, 9192).await.is_some());
        });
    }
}

#[test]
fn overrides_of_a_limit_of_zero_are_an_allow_list() {
    for (listed, is_admitted) in [("127.0.0.1", true), ("192.0.2.1", false)] {
        let overrides = format!("max.connections.per.ip.overrides={listed}:1");
        story(&["max.connections.per.ip=0", &overrides], async |server| {
            let first = enter(server, 9092).await;
            assert_eq!(first.is_some(), is_admitted);
            assert!(enter(server, 9192).await.is_none());
        });
    }
}

#[test]
fn a_listener_of_the_brokers_own_stays_open_on_a_full_node() {
    let settings = [
        "listeners=PLAINTEXT://node:9092,INNER://node:9094",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT",
        "inter.broker.listener.name=INNER",
        "max.connections=1",
    ];
    story(&settings, async |server| {
        let _first = enter(server, 9092).await.unwrap();
        assert!(enter(server, 9092).await.is_none());
        assert!(enter(server, 9094).await.is_some());
    });
}
