use super::*;

#[test]
fn a_log_goes_to_another_core_and_back_without_a_copy() {
    scenario(1, &[("flush.messages", "1")], async |fixture, node| {
        node.replica(0).write("abc", SMALL).await;
        node.replica(0).commit(Offset(1));
        node.replica(0).log.release().await.unwrap();
        let before = fixture.machine.stats().writes;
        let replica = node.adopt(0, 1).await.unwrap();
        assert_eq!((replica.log.high_watermark(), replica.listener.replayed.get()), (Offset(1), 0));
        assert!(fixture.machine.stats().writes <= before + 1);
        replica.log.truncate(Offset(1)).await.unwrap();
        replica.write("x", SMALL).await;
        replica.log.release().await.unwrap();
        node.adopt(0, 0).await.unwrap().write("y", SMALL).await;
        assert_eq!(fixture.start().await.replica(0).tags().await, "axy");
    });
}

#[test]
fn a_log_that_is_not_released_cannot_be_adopted() {
    scenario(1, &[], async |_, node| {
        node.replica(0).write("a", LARGE).await;
        let error = node.adopt(0, 1).await.err().unwrap().to_string();
        assert_eq!(error, "/a/t-0: another log of this partition has yet to leave");
    });
}

#[test]
fn a_replica_recreated_at_once_inherits_nothing_from_its_previous_log() {
    for (location, is_released) in [((0, 0), false), ((1, 0), false), ((1, 1), false), ((1, 0), true), ((1, 1), true)] {
        scenario(1, &[("flush.messages", "1")], async |fixture, node| {
            let former = node.replica(0);
            former.write("abcd", LARGE).await;
            former.write("ef", SMALL).await;
            if is_released {
                former.log.release().await.unwrap()
            } else {
                former.log.delete()
            }
            let replica = node.recreate(0, location);
            replica.write("xy", SMALL).await;
            former.log.delete();
            node.host.sleep(SECOND).await;
            assert_eq!(replica.tags().await, "xy");
            assert_eq!(fixture.start().await.replica(0).tags().await, "xy");
        });
    }
}

#[test]
fn a_released_log_that_is_never_adopted_can_still_be_deleted() {
    scenario(1, &[], async |fixture, node| {
        node.replica(0).write("a", LARGE).await;
        node.replica(0).log.release().await.unwrap();
        node.replica(0).log.delete();
        node.host.sleep(SECOND).await;
        assert!(fixture.files(".log").is_empty());
    });
}
