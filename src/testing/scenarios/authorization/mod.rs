//! Authorization scenarios. One that runs against a [`TestBroker`] must also hold for Apache Kafka, which the `kafka`
//! module verifies.

mod acls;
mod all_requests;
mod kafka;
mod least_privilege;
pub mod probes;
pub mod resources;
mod revocation;
mod share;
pub mod test_broker;

use self::test_broker::TestBroker;
use super::Server;

const ACLS: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
pub const SETTINGS: [&str; 10] = [
    ACLS,
    "cores=1",
    "super.users=User:ANONYMOUS",
    "listeners=PLAINTEXT://node:9092,SASL_PLAINTEXT://node:9094",
    "sasl.enabled.mechanisms=PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
     org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"a\";",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.assignment.interval.ms=0",
];

fn scenario(settings: &[&str], test: impl AsyncFnOnce(&mut Server, &mut TestBroker)) {
    super::scenario(&[&SETTINGS, settings].concat(), async |server| {
        let mut broker = TestBroker::of(server).await;
        test(server, &mut broker).await;
    });
}
