/** A sequence of requests on topics, groups and producers of its own. It follows its seed and Kafka's answers. */
interface Scene {
    void begin();

    void step();

    /** Removes what the next scene would see or pay for. */
    void tidy();
}
