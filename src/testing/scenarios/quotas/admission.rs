use super::*;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::testing::scenarios::settings::{CLUSTER, DELETE, NODE, SET, edit, rejection};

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

#[test]
fn limits_change_without_a_restart_and_outlast_one() {
    for (resource, key) in [
        (CLUSTER, "max.connections"),
        (NODE, "max.connections.per.ip"),
        (NODE, "listener.name.plaintext.max.connections"),
    ] {
        scenario(&[], async |server| {
            edit(&mut server.connect(0).await, resource, key, SET, "1").await;
            server.crash_and_restart().await;
            let mut admin = try_connect(server, 9092).await.unwrap();
            assert!(try_connect(server, 9192).await.is_none(), "{key}");
            edit(&mut admin, resource, key, DELETE, "null").await;
            server.pause(SECOND).await;
            assert!(try_connect(server, 9192).await.is_some(), "{key}");
        });
    }
}

#[test]
fn a_dynamic_allow_list_needs_its_entries_first() {
    scenario(&[], async |server| {
        let mut admin = server.connect(0).await;
        assert!(rejection(&mut admin, CLUSTER, "max.connections.per.ip", "0").await.1.contains("nobody could connect"));
        edit(&mut admin, CLUSTER, "max.connections.per.ip.overrides", SET, "192.0.2.1:5").await;
        edit(&mut admin, CLUSTER, "max.connections.per.ip", SET, "0").await;
        server.pause(SECOND).await;
        assert!(try_connect(server, 9092).await.is_none());
        edit(&mut admin, NODE, "max.connections.per.ip.overrides", SET, "127.0.0.1:5").await;
        server.pause(SECOND).await;
        assert!(try_connect(server, 9092).await.is_some());
    });
}

/// Connects to both cores in turn for 20 s, at most 100 times per second. Returns how many were served and closed.
async fn connect_repeatedly(server: &Server) -> (usize, usize) {
    let (end, mut served, mut closed) = (server.host().now() + 20 * SECOND, 0, 0);
    for port in [9092, 9192].into_iter().cycle().take_while(|_| server.host().now() < end) {
        *(if try_connect(server, port).await.is_some() { &mut served } else { &mut closed }) += 1;
        server.pause(SECOND / 100).await;
    }
    (served, closed)
}

#[test]
fn the_creation_rate_of_a_node_or_a_listener_delays_connections_after_a_burst() {
    for in_file in [true, false] {
        scenario(if in_file { &["max.connection.creation.rate=5"] } else { &[] }, async |server| {
            if !in_file {
                let key = "listener.name.plaintext.max.connection.creation.rate";
                edit(&mut server.connect(0).await, CLUSTER, key, SET, "5").await;
            }
            let (served, closed) = connect_repeatedly(server).await;
            assert!((148..=155).contains(&served) && closed == 0, "{served} and {closed}");
        });
    }
}

#[test]
fn an_address_over_its_own_rate_or_the_default_is_closed() {
    scenario(&[], async |server| {
        set_quota(server, "ip=192.0.2.1", CONNECTIONS, Some(1.0)).await;
        assert_eq!(connect_repeatedly(server).await.1, 0);
        for (entity, rate) in [("ip", 5), ("ip=127.0.0.1", 2)] {
            set_quota(server, entity, CONNECTIONS, Some(rate as f64)).await;
            let (served, closed) = connect_repeatedly(server).await;
            assert!(served.abs_diff(30 * rate) <= 2 && closed > 1000, "{entity}: {served} and {closed}");
            server.pause(11 * SECOND).await;
        }
    });
}
