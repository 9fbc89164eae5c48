import org.apache.kafka.common.protocol.ApiKeys;

/** One step of a scenario. {@code judge} is Kafka, which a rule may ask about its state. */
record Call(int step, ApiKeys api, int version, Tree request, Broker judge) {
    @Override
    public String toString() {
        return api.name + " v" + version + " " + request;
    }
}
