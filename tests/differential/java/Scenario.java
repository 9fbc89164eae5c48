/** A sequence of requests on topics, groups and producers of its own. It follows its seed and Kafka's responses. */
interface Scenario {
    void begin();

    void step();

    /** Removes what the next scenario would see or pay for. */
    void cleanUp();
}
