import java.io.DataInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.MessageUtil;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.ResponseHeader;

/** A socket with at most one request that waits for its answer. */
final class Connection implements AutoCloseable {
    /** Only a hang takes this long. */
    static final int TIMEOUT_MS = 30_000;
    static final Tree CLOSED = Tree.of("connection", "closed");
    static final Tree SILENT = Tree.of("connection", "silent");

    private final Socket socket;
    private RequestHeader last = new RequestHeader(ApiKeys.API_VERSIONS, (short) 0, "", 0);

    /** Returns once the broker reads from it. */
    Connection(int port) {
        try {
            socket = new Socket(InetAddress.getLoopbackAddress(), port);
            socket.setTcpNoDelay(true);
            socket.setSoTimeout(TIMEOUT_MS);
        } catch (IOException error) {
            throw new UncheckedIOException("cannot connect to port " + port, error);
        }
        send(ApiKeys.API_VERSIONS, 0, Tree.of());
        receive();
    }

    void send(ApiKeys api, int version, Tree request) {
        var client = request.has("note_client") ? request.text("note_client") : "differential";
        last = new RequestHeader(api, (short) version, client, last.correlationId() + 1);
        var header = MessageUtil.toByteBufferAccessor(last.data(), last.headerVersion()).buffer();
        var body = Codec.encode(api, version, request);
        int length = header.remaining() + body.remaining();
        try {
            socket.getOutputStream()
                    .write(ByteBuffer.allocate(4 + length).putInt(length).put(header).put(body).array());
        } catch (IOException closedByBroker) {
            close();
        }
    }

    boolean hasAnswer() {
        try {
            return socket.getInputStream().available() > 0;
        } catch (IOException closedByBroker) {
            return true;
        }
    }

    Tree receive() {
        ByteBuffer frame;
        try {
            var input = new DataInputStream(socket.getInputStream());
            frame = ByteBuffer.allocate(input.readInt());
            input.readFully(frame.array());
        } catch (IOException error) {
            close();
            return error instanceof SocketTimeoutException ? SILENT : CLOSED;
        }
        try {
            var header = ResponseHeader.parse(frame, last.apiKey().responseHeaderVersion(last.apiVersion()));
            var reply = Codec.decode(last.apiKey(), last.apiVersion(), frame);
            return header.correlationId() == last.correlationId() ? reply : Tree.of("connection", "out of step");
        } catch (RuntimeException error) {
            return Tree.of("connection", "unreadable: " + error);
        }
    }

    boolean isClosed() {
        return socket.isClosed();
    }

    @Override
    public void close() {
        try {
            socket.close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
