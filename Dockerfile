# The relbus command, which by default is the gateway. No test builds or runs this image. See docs/gateway.md.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/relbus ./cmd/relbus && install -d -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
USER 65532:65532
EXPOSE 5671 5672
ENTRYPOINT ["/relbus"]
CMD ["serve", "--help"]
