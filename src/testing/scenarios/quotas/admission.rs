use super::*;
use crate::protocol::wire::api_versions::ApiVersionsRequest;

/// Connects, and returns the connection if the broker serves it.
async fn try_connect(server: &Server, port: u16) -> Option<TestConnection> {
    let mut link = TestConnection::open(&server.world, port).await.unwrap();
    link.try_call(0, &ApiVersionsRequest::default()).await.ok().map(|_| link)
}

#[test]
fn both_limits_count_the_connections_of_all_cores() {
    for limit in ["max.connections=2", "max.connections.per.ip=2"] {
        scenario(&[limit], async |server| {
            let (first, _second) = (try_connect(server, 9092).await.unwrap(), try_connect(server, 9192).await.unwrap());
            assert!(try_connect(server, 9092).await.is_none() && try_connect(server, 9192).await.is_none());
            drop(first);
            server.pause(SECOND).await;
            assert!(try_connect(server, 9192).await.is_some());
        });
    }
}

#[test]
fn overrides_of_a_limit_of_zero_are_an_allow_list() {
    for (listed, is_admitted) in [("127.0.0.1", true), ("192.0.2.1", false)] {
        let overrides = format!("max.connections.per.ip.overrides={listed}:1");
        scenario(&["max.connections.per.ip=0", &overrides], async |server| {
            let first = try_connect(server, 9092).await;
            assert_eq!(first.is_some(), is_admitted);
            assert!(try_connect(server, 9192).await.is_none());
        });
    }
}

#[test]
fn the_inter_broker_listener_stays_open_on_a_full_node() {
    let settings = [
        "listeners=PLAINTEXT://node:9092,INNER://node:9094",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT",
        "inter.broker.listener.name=INNER",
        "max.connections=1",
    ];
    scenario(&settings, async |server| {
        let _first = try_connect(server, 9092).await.unwrap();
        assert!(try_connect(server, 9092).await.is_none());
        assert!(try_connect(server, 9094).await.is_some());
    });
}
